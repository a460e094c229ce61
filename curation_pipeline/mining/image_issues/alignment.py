"""How alike two small grey pictures are, once one is laid over the other in the way that fits best.

One picture is taken as the *whole*, and the middle of the other as a *part* of it. Only the middle is sought, since
the frames of a burst each show a little that the other lacks. A *placement* is an affine map [2, 3] from the part's
coordinates to the whole's, both from -1 to 1.

A search over upright windows gives a coarse placement, Lucas-Kanade steps refine it, and the edges are then compared.
"""

import numpy as np
import torch
import torch.nn.functional as F

_MARGIN = 3  # the pixels on each side of a picture that are not its middle
_WAYS_TO_OVERLAY = 4  # either picture as the whole, mirrored or not

_COARSE_CELLS = 8  # along each side of a window, in the coarse search
_MIN_COARSE_CORRELATION = 0.8
# [spans, 2]: the start and end, as shares of a side, of every span that keeps 40% of it or more. Their lengths are a
# tenth apart, and their starts a twentieth. A window is one span down by one span across.
_SPANS_IN_TWENTIETHS = [(start, start + length) for length in range(8, 21, 2) for start in range(21 - length)]
_SPANS = torch.tensor(_SPANS_IN_TWENTIETHS) / 20
_MIRRORED_SPAN = torch.tensor(
    [_SPANS_IN_TWENTIETHS.index((20 - end, 20 - start)) for start, end in _SPANS_IN_TWENTIETHS]
)

_REFINING_STEPS = 6
_MAX_STEP = 0.1  # for each entry of a placement
_DAMPING = 0.01

_TILES_PER_SIDE = 4
_TILES_IGNORED = 4  # of all 16, for a subject that has moved
_EDGES_FOR_FULL_TRUST = 100


def aligned_similarity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the cosine of the edges of each pair of pictures where they fit best, or 0 if they fit nowhere.

    Either picture of a pair may be cropped, shifted, slightly turned, mirrored, blurred, or of another brightness.

    Args:
        first, second: Square grey pictures [n, side, side], with values from 0 to 255.

    Returns:
        float32 [n], from 0 to 1.
    """
    one = torch.from_numpy(first).float()
    other = torch.from_numpy(second).float()
    wholes = torch.cat([one, other, one.flip(2), other.flip(2)])
    wholes = wholes - wholes.mean((1, 2), keepdim=True)
    parts = torch.cat([other, one, other, one])[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    correlations, placements = _coarse_placements(wholes, parts)

    # Refining costs the most, so of the four ways to lay a pair over each other only the best two are refined.
    correlations_by_way = correlations.view(_WAYS_TO_OVERLAY, -1)
    second_best = correlations_by_way.topk(2, dim=0).values[-1]
    is_among_best = (correlations_by_way >= second_best).flatten()
    is_promising = is_among_best & (correlations >= _MIN_COARSE_CORRELATION)
    cosines = torch.zeros(len(wholes))
    if is_promising.any():
        targets = _smoothed(parts[is_promising])
        cuts = _best_fitting_cuts(wholes[is_promising], targets, placements[is_promising])
        cosines[is_promising] = _edge_cosines(cuts, targets)
    return cosines.view(_WAYS_TO_OVERLAY, -1).amax(0).numpy()


def _coarse_placements(wholes: torch.Tensor, parts: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the correlation [n] and the placement [n, 2, 3] of the upright window that is most like each part.

    Windows and parts are compared as 8 by 8 cells. Averaging into cells is linear, so the correlations of all windows
    follow from matrix products, and none is cut out.

    Args:
        wholes: [n, side, side]. The second half of them is the first half, mirrored.
        parts: [n, smaller side, smaller side].
    """
    halved = F.avg_pool2d(wholes, 2)
    span_to_cells = _cell_weights(_SPANS, halved.shape[1])  # [spans, cells, pixels]
    side_to_cells = _cell_weights(torch.tensor([[0.0, 1.0]]), parts.shape[1])[0]
    part_cells = _standardised(side_to_cells @ parts @ side_to_cells.T).view(-1, _COARSE_CELLS, _COARSE_CELLS)

    products = _window_products(halved, part_cells, span_to_cells)
    plain, mirrored = products.chunk(2)
    norms = _window_norms(halved[: len(plain)], span_to_cells)
    plain /= norms
    mirrored /= norms.index_select(2, _MIRRORED_SPAN)
    by_window = products.flatten(1)
    best_window = torch.from_numpy(by_window.numpy().argmax(1))  # torch's own is ten times slower
    correlations = by_window.gather(1, best_window[:, None])[:, 0]

    top, bottom = _SPANS[best_window // len(_SPANS)].T
    left, right = _SPANS[best_window % len(_SPANS)].T
    scaling = torch.diag_embed(torch.stack([right - left, bottom - top], dim=1))
    centres = torch.stack([left + right - 1, top + bottom - 1], dim=1)
    return correlations, torch.cat([scaling, centres[..., None]], dim=2)


def _window_products(pictures: torch.Tensor, cells: torch.Tensor, span_to_cells: torch.Tensor) -> torch.Tensor:
    """Returns [n, spans down, spans across]: the dot product of each window's cells with the given ones.

    With A and B the weights of its two spans, a window's cells are A @ picture @ B.T. The result is thus the dot
    product of A @ picture with cells @ B. They are laid out so that no large array is copied.

    Args:
        pictures: [n, side, side].
        cells: [n, cells, cells].
        span_to_cells: [spans, cells, side].
    """
    count = len(pictures)
    span_count = len(span_to_cells)
    down = torch.bmm(span_to_cells.flatten(0, 1).expand(count, -1, -1), pictures).view(count, span_count, -1)
    across = (cells @ span_to_cells.permute(1, 2, 0).flatten(1)).view(count, -1, span_count)
    return down @ across


def _window_norms(pictures: torch.Tensor, span_to_cells: torch.Tensor) -> torch.Tensor:
    """Returns [n, spans down, spans across]: the norm of each window's centred cells, and at least 1.

    The cells' sum of squares adds up picture[y, x] * picture[v, u] over all pairs of pixels, each times G[y, v] of the
    span down and G[x, u] of the span across, where G = A.T @ A for a span's weights A. Only pixels that can share a
    cell have any G, which spares most pairs.

    Args:
        pictures: [n, side, side].
        span_to_cells: [spans, cells, side].
    """
    span_sums = span_to_cells.sum(1)
    sums = (span_sums @ pictures) @ span_sums.T

    grams = span_to_cells.mT @ span_to_cells
    first, second = grams.any(0).nonzero().T  # [pairs] of positions along one side
    pair_weights = grams[:, first, second]  # [spans, pairs]
    by_pixel = pictures.permute(1, 2, 0).contiguous()  # the pictures come last, so that whole runs are gathered
    pixel_products = by_pixel.index_select(1, first).index_select(0, first)  # [pairs down, pairs across, n]
    pixel_products *= by_pixel.index_select(1, second).index_select(0, second)
    summed_down = (pair_weights @ pixel_products.flatten(1)).view(len(grams), len(first), -1)
    sums_of_squares = torch.bmm(pair_weights.expand(len(grams), -1, -1), summed_down).permute(2, 0, 1)
    return (sums_of_squares - sums.square_() / _COARSE_CELLS**2).clamp_(min=1).sqrt_().contiguous()


def _cell_weights(spans: torch.Tensor, side: int) -> torch.Tensor:
    """Returns the weights [n, cells, side] that average the pixels of each span [n, 2] of a side into coarse cells."""
    cell_borders = side * (spans[:, :1] + spans.diff() * torch.linspace(0, 1, _COARSE_CELLS + 1))
    share_before_border = (cell_borders[..., None] - torch.arange(side)).clamp(0, 1)  # of each pixel
    share_in_cell = share_before_border.diff(dim=1)
    return F.normalize(share_in_cell, p=1, dim=2)


def _best_fitting_cuts(wholes: torch.Tensor, targets: torch.Tensor, placements: torch.Tensor) -> torch.Tensor:
    """Refines the placements by Lucas-Kanade steps, and returns what they then cut from the wholes.

    Args:
        wholes: [n, whole's side, whole's side].
        targets: [n, side, side]: the smoothed parts that the cuts should look like.
        placements: [n, 2, 3], to start from.

    Returns:
        [n, side, side], smoothed as the targets are.
    """
    count, side = targets.shape[:2]
    pixel_centres = (2 * torch.arange(side) + 1) / side - 1
    y, x = torch.meshgrid(pixel_centres, pixel_centres, indexing="ij")
    coordinates = torch.stack([x, y, torch.ones_like(x)]).flatten(1)  # [3, pixels]

    # How each pixel would change with each of a placement's six entries. It is taken on the target, so only once.
    standard_targets = _standardised(targets)
    slope_down, slope_across = torch.gradient(standard_targets.view(count, side, side), spacing=2 / side, dim=(1, 2))
    jacobian = torch.cat(
        [slope_across.view(count, 1, -1) * coordinates, slope_down.view(count, 1, -1) * coordinates], dim=1
    )
    jacobian = jacobian - jacobian.mean(2, keepdim=True)  # [n, 6, pixels]

    def cut(placements: torch.Tensor) -> torch.Tensor:
        grid = (placements @ coordinates).mT.reshape(count, side, side, 2)
        return _smoothed(F.grid_sample(wholes[:, None], grid, padding_mode="border", align_corners=False)[:, 0])

    for _ in range(_REFINING_STEPS):
        errors = standard_targets - _standardised(cut(placements))
        # Cauchy weights: large errors count for less, so that a subject which has moved does not drag its background.
        mean_error = errors.abs().mean(1, keepdim=True).clamp(min=1e-6)
        weighted_jacobian = jacobian / (1 + (errors / (2 * mean_error)) ** 2)[:, None]
        hessian = weighted_jacobian @ jacobian.mT + _DAMPING * torch.eye(6)
        step = torch.linalg.solve(hessian, weighted_jacobian @ errors[..., None])
        step = step.view(count, 2, 3).clamp(-_MAX_STEP, _MAX_STEP)
        placements = placements + placements[:, :, :2] @ step
    return cut(placements)


def _edge_cosines(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Returns the cosine [n] of the edges of aligned pictures [n, side, side], without the tiles that differ most.

    It is the lesser of the cosines across and down, since a level horizon alone would match in one direction.
    """
    first_edges = _edges(first)
    second_edges = _edges(second)
    differences = (first_edges - second_edges).square().sum(1, keepdim=True)
    difference_by_tile = F.adaptive_avg_pool2d(differences, _TILES_PER_SIDE).flatten(1)
    worst_tiles = difference_by_tile.topk(_TILES_IGNORED).indices
    tile_mask = torch.ones_like(difference_by_tile).scatter(1, worst_tiles, 0)
    tile_mask = tile_mask.view(-1, 1, _TILES_PER_SIDE, _TILES_PER_SIDE)
    pixel_mask = F.interpolate(tile_mask, differences.shape[2:], mode="nearest-exact")

    first_edges = _centred_within(first_edges, pixel_mask)
    second_edges = _centred_within(second_edges, pixel_mask)
    cosines = F.cosine_similarity(first_edges.flatten(2), second_edges.flatten(2), dim=2).amin(1)

    # Any two dots on black, or two soft blobs, can be laid over each other. So the cosine of pictures with little
    # detail counts for less, as a correlation of few values does by Fisher's z.
    trust = (_independent_edge_count(second_edges) / _EDGES_FOR_FULL_TRUST).clamp(max=1).sqrt()
    return torch.tanh(trust * torch.atanh(cosines.clamp(0, 0.9999)))


def _independent_edge_count(edges: torch.Tensor) -> torch.Tensor:
    """Returns about how many independent edges [n] each picture has, from its edges [n, 2, height, width].

    That is the effective number of pixels with an edge, scaled down where neighbouring pixels repeat each other.
    """
    strengths = edges.square().sum(1).flatten(1)
    total_strength = strengths.sum(1).clamp(min=1e-6)
    pixels_with_edges = total_strength.square() / strengths.square().sum(1).clamp(min=1e-6)
    neighbour_changes = edges.diff(dim=2).square().sum((1, 2, 3)) + edges.diff(dim=3).square().sum((1, 2, 3))
    return pixels_with_edges * neighbour_changes / (2 * total_strength)


def _edges(pictures: torch.Tensor) -> torch.Tensor:
    """Returns the steps down and across [n, 2, side - 1, side - 1], capped so that no one outline outweighs all."""
    steps_down = pictures.diff(dim=1)[:, :, :-1]
    steps_across = pictures.diff(dim=2)[:, :-1]
    steps = torch.stack([steps_down, steps_across], dim=1)
    usual_step = steps.abs().mean((2, 3), keepdim=True) + 0.5  # half a grey level more, for flat pictures
    return torch.tanh(steps / usual_step)


def _centred_within(edges: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Returns the edges less their mean where `mask` is 1, and zero where it is 0."""
    mean = (edges * mask).sum((2, 3), keepdim=True) / mask.sum((2, 3), keepdim=True)
    return (edges - mean) * mask


def _smoothed(pictures: torch.Tensor) -> torch.Tensor:
    """Blurs pictures [n, side, side] with a 3 by 3 binomial kernel, which hides how each of them was resampled."""
    padded = F.pad(pictures, (1, 1, 1, 1), mode="replicate")
    blurred_down = padded[:, :-2] + 2 * padded[:, 1:-1] + padded[:, 2:]
    return (blurred_down[:, :, :-2] + 2 * blurred_down[:, :, 1:-1] + blurred_down[:, :, 2:]) / 16


def _standardised(pictures: torch.Tensor) -> torch.Tensor:
    """Returns each picture as a vector [n, pixels] of mean zero and length one."""
    values = pictures.flatten(1)
    return F.normalize(values - values.mean(1, keepdim=True), dim=1)
