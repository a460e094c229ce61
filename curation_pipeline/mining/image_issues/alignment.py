"""How alike two small grey pictures are, once one is laid over the other.

One picture is taken as the *whole*, and the middle of the other as a *part* of it. The middle alone is sought, since
the frames of a burst each show a little that the other lacks. A *placement* is an affine map [2, 3] from the part's
coordinates to the whole's, both from -1 to 1.
"""

import numpy as np
import torch
import torch.nn.functional as F

_MARGIN = 3  # the pixels on each side of a picture that are not its middle
_COARSE_CELLS = 8
_LEAST_COARSE_CORRELATION = 0.8
_REFINING_STEPS, _LARGEST_STEP = 6, 0.1
_TILES, _TILES_IGNORED = 4, 4  # along a side; in all
_ENOUGH_DETAIL = 100
# Every stretch of a side that keeps 40% of it or more, in steps of a tenth, at places a twentieth apart.
_STRETCHES = torch.tensor([(start, start + size) for size in range(8, 21, 2) for start in range(21 - size)]) / 20


def aligned_similarity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the cosine of the edges of each pair of pictures where they fit best, or 0 if they fit nowhere.

    Takes two arrays of square grey pictures [n, side, side] with values from 0 to 255, and gives float32 [n]. Either
    picture of a pair may be cropped, shifted, slightly turned, mirrored, blurred, or of another brightness.
    """
    one = torch.from_numpy(first).float()
    other = torch.from_numpy(second).float()
    wholes = torch.cat([one, other, one.flip(2), other.flip(2)])
    wholes = wholes - wholes.mean((1, 2), keepdim=True)
    parts = torch.cat([other, one, other, one])[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    correlations, placements = _coarse_placements(wholes, parts)

    # Refining costs the most, so of the four ways to lay a pair over each other only the best two are refined.
    by_way = correlations.view(4, -1)
    is_among_best = (by_way >= by_way.topk(2, dim=0).values[-1]).flatten()
    promising = is_among_best & (correlations >= _LEAST_COARSE_CORRELATION)
    cosines = torch.zeros(len(wholes))
    if promising.any():
        targets = _smoothed(parts[promising])
        found = _best_fitting_cuts(wholes[promising], targets, placements[promising])
        cosines[promising] = _edge_cosines(found, targets)
    return cosines.view(4, -1).amax(0).numpy()


def _coarse_placements(wholes: torch.Tensor, parts: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the correlation [n] and the placement [n, 2, 3] of the upright window that is most like each part.

    Averaging into cells is linear, so the correlations of all windows follow from products, with none cut out.
    """
    halved = F.avg_pool2d(wholes, 2)
    cutting = _cell_weights(_STRETCHES, halved.shape[1])
    shrinking = _cell_weights(torch.tensor([[0.0, 1.0]]), parts.shape[1])[0]
    targets = _standardised(shrinking @ parts @ shrinking.T).view(-1, _COARSE_CELLS, _COARSE_CELLS)
    bands = torch.einsum("iay,nyx->niax", cutting, halved)
    products = bands.flatten(2) @ torch.einsum("nab,jbx->njax", targets, cutting).flatten(2).mT
    sums = bands.sum(2) @ cutting.sum(1).T
    squares = (bands.mT @ bands).flatten(2) @ (cutting.mT @ cutting).flatten(1).T
    spreads = (squares - sums**2 / _COARSE_CELLS**2).clamp(min=1).sqrt()
    correlations, best = (products / spreads).flatten(1).max(1)

    top, bottom = _STRETCHES[best // len(_STRETCHES)].T
    left, right = _STRETCHES[best % len(_STRETCHES)].T
    scaling = torch.diag_embed(torch.stack([right - left, bottom - top], dim=1))
    centres = torch.stack([left + right - 1, top + bottom - 1], dim=1)
    return correlations, torch.cat([scaling, centres[..., None]], dim=2)


def _cell_weights(stretches: torch.Tensor, side: int) -> torch.Tensor:
    """Returns the weights [n, cells, side] that average each of the stretches [n, 2] of a side into coarse cells."""
    borders = side * (stretches[:, :1] + stretches.diff() * torch.linspace(0, 1, _COARSE_CELLS + 1))
    return F.normalize((borders[..., None] - torch.arange(side)).clamp(0, 1).diff(dim=1), p=1, dim=2)


def _best_fitting_cuts(wholes: torch.Tensor, targets: torch.Tensor, placements: torch.Tensor) -> torch.Tensor:
    """Refines the placements by Lucas-Kanade steps, and returns what they cut from the wholes, shaped as `targets`."""
    count, side = targets.shape[:2]
    centres = (2 * torch.arange(side) + 1) / side - 1
    y, x = torch.meshgrid(centres, centres, indexing="ij")
    coordinates = torch.stack([x, y, torch.ones_like(x)]).flatten(1)
    wanted = _standardised(targets)
    down, across = torch.gradient(wanted.view(count, side, side), spacing=2 / side, dim=(1, 2))
    jacobian = torch.cat([across.view(count, 1, -1) * coordinates, down.view(count, 1, -1) * coordinates], dim=1)
    jacobian = jacobian - jacobian.mean(2, keepdim=True)

    def cut(placements: torch.Tensor) -> torch.Tensor:
        grid = (placements @ coordinates).mT.reshape(count, side, side, 2)
        return _smoothed(F.grid_sample(wholes[:, None], grid, padding_mode="border", align_corners=False)[:, 0])

    for _ in range(_REFINING_STEPS):
        errors = wanted - _standardised(cut(placements))
        # Large errors count for less, so that a subject which has moved does not drag its background along.
        usual_error = errors.abs().mean(1, keepdim=True).clamp(min=1e-6)
        weighted = jacobian / (1 + (errors / (2 * usual_error)) ** 2)[:, None]
        step = torch.linalg.solve(weighted @ jacobian.mT + 0.01 * torch.eye(6), weighted @ errors[..., None])
        placements = placements + placements[:, :, :2] @ step.view(count, 2, 3).clamp(-_LARGEST_STEP, _LARGEST_STEP)
    return cut(placements)


def _edge_cosines(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Returns the cosine [n] of the edges of aligned pictures [n, side, side], without the tiles that differ most.

    It is the lesser of the cosines across and down, since a level horizon alone would match in one direction.
    """
    first_edges = _edges(first)
    second_edges = _edges(second)
    differences = (first_edges - second_edges).square().sum(1, keepdim=True)
    by_tile = F.adaptive_avg_pool2d(differences, _TILES).flatten(1)
    kept_tiles = torch.ones_like(by_tile).scatter(1, by_tile.topk(_TILES_IGNORED).indices, 0)
    kept = F.interpolate(kept_tiles.view(-1, 1, _TILES, _TILES), differences.shape[2:], mode="nearest-exact")
    first_edges = _centred_within(first_edges, kept)
    second_edges = _centred_within(second_edges, kept)
    cosines = F.cosine_similarity(first_edges.flatten(2), second_edges.flatten(2), dim=2).amin(1)

    # Any two dots on black, or two soft blobs, can be laid over each other. So the cosine of pictures with little
    # detail counts for less, as a correlation of few values does by Fisher's z.
    trust = (_detail(second_edges) / _ENOUGH_DETAIL).clamp(max=1).sqrt()
    return torch.tanh(trust * torch.atanh(cosines.clamp(0, 0.9999)))


def _detail(edges: torch.Tensor) -> torch.Tensor:
    """Returns about how many independent edges [n] each picture has: its pixels with edges, less where they repeat."""
    strengths = edges.square().sum(1).flatten(1)
    energy = strengths.sum(1).clamp(min=1e-6)
    pixels_with_edges = energy.square() / strengths.square().sum(1).clamp(min=1e-6)
    changes = edges.diff(dim=2).square().sum((1, 2, 3)) + edges.diff(dim=3).square().sum((1, 2, 3))
    return pixels_with_edges * changes / (2 * energy)


def _edges(pictures: torch.Tensor) -> torch.Tensor:
    """Returns the steps down and across [n, 2, side - 1, side - 1], capped so that no one outline outweighs all."""
    steps = torch.stack([pictures.diff(dim=1)[:, :, :-1], pictures.diff(dim=2)[:, :-1]], dim=1)
    usual_step = steps.abs().mean((2, 3), keepdim=True) + 0.5
    return torch.tanh(steps / usual_step)


def _centred_within(edges: torch.Tensor, kept: torch.Tensor) -> torch.Tensor:
    """Returns the edges less their mean where `kept` is 1, and zero elsewhere."""
    mean = (edges * kept).sum((2, 3), keepdim=True) / kept.sum((2, 3), keepdim=True)
    return (edges - mean) * kept


def _smoothed(pictures: torch.Tensor) -> torch.Tensor:
    """Blurs pictures [n, side, side] slightly, which hides how each of them was resampled."""
    padded = F.pad(pictures, (1, 1, 1, 1), mode="replicate")
    rows = padded[:, :-2] + 2 * padded[:, 1:-1] + padded[:, 2:]
    return (rows[:, :, :-2] + 2 * rows[:, :, 1:-1] + rows[:, :, 2:]) / 16


def _standardised(pictures: torch.Tensor) -> torch.Tensor:
    """Returns each picture as a vector [n, pixels] of mean zero and length one."""
    values = pictures.flatten(1)
    return F.normalize(values - values.mean(1, keepdim=True), dim=1)
