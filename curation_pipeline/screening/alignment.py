"""Whether one small grey picture is a resized or cropped copy of another.

A *window* is a part of a picture, as its top, bottom, left and right edges from 0 to 1.
"""

import numpy as np
import torch
import torch.nn.functional as F

_COARSE_CELLS, _FINE_CELLS = 8, 16
_LEAST_COARSE, _LEAST_FINE = 0.78, 0.8  # correlations
_STEPS, _NUDGE = 5, 0.01
# Every stretch of a side that keeps half of it or more, in steps of a tenth, at places a twentieth apart.
_STRETCHES = torch.tensor([(start, start + size) for size in range(10, 21, 2) for start in range(21 - size)]) / 20


def are_copies(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """bool [n], for two arrays of square pictures [n, side, side]. Either may be the cropped one."""
    one, other = (torch.from_numpy(own).float() for own in (first, second))
    one, other = (own - own.mean((1, 2), keepdim=True) for own in (one, other))
    whole, part = torch.cat([one, other]), torch.cat([other, one])
    correlation, windows = _best_windows(whole, part)
    near, same = correlation >= _LEAST_COARSE, torch.zeros(len(whole), dtype=torch.bool)
    if near.any():
        same[near] = _refined_correlation(whole[near], part[near], windows[near]) >= _LEAST_FINE
    return same.view(2, -1).any(0).numpy()


def _averaging(stretches: torch.Tensor, cells: int, side: int) -> torch.Tensor:
    """[n, cells, side]: the weights that cut each of the stretches [n, 2] of a side into cells."""
    edges = side * (stretches[:, :1] + stretches.diff() * torch.linspace(0, 1, cells + 1))
    return F.normalize((edges[..., None] - torch.arange(side)).clamp(0, 1).diff(dim=1), p=1, dim=2)


def _best_windows(whole: torch.Tensor, part: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The window [n, 4] of `whole` that is most like `part`, and how alike they are. No window is ever cut out."""
    halved = F.avg_pool2d(whole, 2)
    cutting = _averaging(_STRETCHES, _COARSE_CELLS, halved.shape[1])
    target = _unit(F.adaptive_avg_pool2d(part, _COARSE_CELLS)).view(-1, _COARSE_CELLS, _COARSE_CELLS)
    bands = torch.einsum("iay,nyx->niax", cutting, halved)
    products = bands.flatten(2) @ torch.einsum("nab,jbx->njax", target, cutting).flatten(2).mT
    sums = bands.sum(2) @ cutting.sum(1).T
    squares = (bands.mT @ bands).flatten(2) @ (cutting.mT @ cutting).flatten(1).T
    correlation, best = (products / (squares - sums**2 / _COARSE_CELLS**2).clamp(min=1).sqrt()).flatten(1).max(1)
    return correlation, torch.cat([_STRETCHES[best // len(_STRETCHES)], _STRETCHES[best % len(_STRETCHES)]], dim=1)


def _refined_correlation(whole: torch.Tensor, part: torch.Tensor, windows: torch.Tensor) -> torch.Tensor:
    """Moves the windows by Gauss-Newton steps, then compares details: any two landscapes share a bright top."""
    target = F.adaptive_avg_pool2d(part, _FINE_CELLS)

    def cut(windows: torch.Tensor) -> torch.Tensor:
        down, across = (_averaging(own, _FINE_CELLS, whole.shape[1]) for own in windows.split(2, dim=1))
        return down @ whole @ across.mT

    for _ in range(_STEPS):
        now = _unit(cut(windows))
        slopes = torch.stack([_unit(cut(windows + nudge)) - now for nudge in _NUDGE * torch.eye(4)], dim=1) / _NUDGE
        step = torch.linalg.solve(slopes @ slopes.mT + 0.01 * torch.eye(4), slopes @ (_unit(target) - now)[..., None])
        windows = (windows + step[..., 0].clamp(-0.04, 0.04)).clamp(0, 1)
    # In both directions, or a level horizon alone would match.
    found = cut(windows)
    return torch.minimum(*((_unit(found.diff(dim=d)) * _unit(target.diff(dim=d))).sum(1) for d in (1, 2)))


def _unit(pictures: torch.Tensor) -> torch.Tensor:
    values = pictures.flatten(1)
    return F.normalize(values - values.mean(1, keepdim=True), dim=1)
