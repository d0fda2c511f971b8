"""Classical motion estimation. Nothing here is learned, and no gradient passes through the estimates.

A flow is `[B, 2, H, W]`, x before y, in pixels: pixel p of the image shows what `other` shows at p + flow.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from raysr.networks.filters import blur

_COARSEST_SIDE = 16
_ITERATIONS = 3
# The standard deviations of the prior on the motion: in pixels, and in pixels per pixel.
_LIKELY_SHIFT = 4.0
_LIKELY_SHEAR = 0.01
_WINDOW = 9
_QUIETEST = 1e-6  # about the variance that rounding to 8 bits leaves


def pixel_grid(like: Tensor) -> Tensor:
    """`[2, H, W]`: each pixel's own x and y."""
    rows, columns = (torch.arange(side, dtype=torch.float32, device=like.device) for side in like.shape[-2:])
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"))


def warp(other: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
    """`other` read at p + flow, and a `[B, 1, H, W]` mask of the pixels for which that lies inside it."""
    return _read_inside(other, pixel_grid(flow) + flow)


def read_at(other: Tensor, places: Tensor, *, padding: str, mode: str = "bilinear") -> Tensor:
    """`other` interpolated at `[B, 2, h, w]` places, in float32: half precision cannot tell pixels apart."""
    return F.grid_sample(other.float(), _grid(other, places), mode, padding, align_corners=False).to(
        other.dtype
    )


def _grid(other: Tensor, places: Tensor) -> Tensor:
    height, width = other.shape[-2:]
    x, y = (places + 0.5).unbind(1)
    return torch.stack((x / (width / 2), y / (height / 2)), dim=-1) - 1


def _read_inside(other: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
    grid = _grid(other, places)
    warped = F.grid_sample(other, grid, padding_mode="border", align_corners=False)
    return warped, (grid.abs() <= 1).all(dim=-1)[:, None]


@torch.no_grad()
def estimate_flow(image: Tensor, other: Tensor, *, local: bool = False) -> Tensor:
    """The flow between grey `[B, 1, H, W]` images, coarse to fine.

    A search for the best whole shift, up to a quarter of the shorter side, starts Lucas-Kanade steps on one
    affine motion. With `local`, further steps add a flow of its own to each neighbourhood.
    """
    with torch.autocast(image.device.type, enabled=False):
        pyramid = [blur(torch.cat((image, other), dim=1).float(), [1, 2, 1])]
        while min(pyramid[-1].shape[-2:]) >= 2 * _COARSEST_SIDE:
            pyramid.append(blur(pyramid[-1], [1, 2, 1])[..., ::2, ::2])
        pyramid.reverse()
        # Rows x and y; columns for the shift at the origin, and its growth with x and with y.
        affine = F.pad(_search_shift(pyramid[0])[..., None], (0, 2))
        # Made on the device, since a copy from the host would wait for all that is queued.
        prior = affine.new_full((2, 3), _LIKELY_SHEAR**-2)
        prior[:, 0].fill_(_LIKELY_SHIFT**-2)
        for level, pair in enumerate(pyramid):
            if level:
                affine[..., 0].mul_(2)
            pixels = pixel_grid(pair)
            affine = _refine_affine(pair, pixels, affine, prior.flatten())
        flow = _affine_flow(affine, pixels)
        return flow + _local_flow(pyramid, affine) if local else flow


def _search_shift(pair: Tensor) -> Tensor:
    """The whole shift with the least mean absolute difference over the part where the images overlap."""
    height, width = pair.shape[-2:]
    image, other = pair.unbind(1)
    reach = min(height, width) // 4
    moved = F.pad(other, (reach, reach)).unfold(2, width, 1)  # [B, H, shift in x, W]
    by_column = []
    for y in range(-reach, reach + 1):  # all at once would hold the images hundreds of times
        here = image[:, max(-y, 0) : height - max(y, 0), None]
        by_column.append((here - moved[:, max(y, 0) : height - max(-y, 0)]).abs_().mean(dim=1))
    overlap = F.pad(pair.new_ones(width), (reach, reach)).unfold(0, width, 1)[:, None]
    costs = (torch.stack(by_column, dim=2) * overlap).sum(dim=-1) / overlap.sum(dim=-1)
    steps = torch.arange(-reach, reach + 1, dtype=pair.dtype, device=pair.device)
    shifts = torch.stack(torch.meshgrid(steps, steps, indexing="ij"), dim=-1).flatten(0, 1)
    order = shifts.abs().sum(dim=1).argsort(stable=True)  # so that a tie goes to the smallest
    return shifts[order[costs.flatten(1)[:, order].argmin(dim=1)]]


def _affine_flow(affine: Tensor, pixels: Tensor) -> Tensor:
    shift, with_x, with_y = affine[..., None, None].unbind(2)
    return shift.addcmul(with_x, pixels[0]).addcmul_(with_y, pixels[1])


def _linearise(pair: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
    """The difference that remains, and its slopes against the flow's x and y. Both are 0 where unknown."""
    warped, inside = _read_inside(pair[:, 1:], places)
    both = F.pad(pair[:, :1] + warped, (1, 1, 1, 1), mode="replicate")
    slopes = (both[..., 1:-1, 2:] - both[..., 1:-1, :-2], both[..., 2:, 1:-1] - both[..., :-2, 1:-1])
    return (pair[:, :1] - warped) * inside, torch.cat(slopes, dim=1) / 4 * inside


def _refine_affine(pair: Tensor, pixels: Tensor, affine: Tensor, prior: Tensor) -> Tensor:
    """`prior` holds the inverse variances of the six numbers."""
    basis, prior_matrix = F.pad(pixels.flatten(1), (0, 0, 1, 0), value=1.0), prior.diag()
    for _ in range(_ITERATIONS):
        difference, slopes = _linearise(pair, pixels + _affine_flow(affine, pixels))
        jacobian = (slopes.flatten(2)[:, :, None] * basis).flatten(1, 2)
        difference = difference.flatten(2)
        squares = difference.square()
        variance = squares.mean(dim=-1, keepdim=True) + 1e-12
        # Cauchy weights keep moving objects from biasing the estimate. The factor 8 allows for blurred
        # neighbours not being independent.
        weighted = jacobian / (8 * variance).add(squares, alpha=2)
        pull = F.pad(affine[..., 1:], (1, 0)).flatten(1) * prior
        system, evidence = weighted @ jacobian.mT + prior_matrix, (weighted @ difference.mT)[..., 0] - pull
        affine = affine + torch.linalg.solve_ex(system, evidence).result.view_as(affine)
    return affine


def _local_flow(pyramid: list[Tensor], affine: Tensor) -> Tensor:
    residual = torch.zeros_like(pyramid[0])
    for level, pair in enumerate(pyramid):
        if level:
            residual = 2 * F.interpolate(residual, pair.shape[-2:], mode="bilinear")
        shrunk = torch.cat((affine[..., :1] / 2 ** (len(pyramid) - 1 - level), affine[..., 1:]), dim=-1)
        pixels = pixel_grid(pair)
        shared = pixels + _affine_flow(shrunk, pixels)
        for _ in range(_ITERATIONS):
            residual = _refine_locally(pair, shared, residual)
    return residual


def _refine_locally(pair: Tensor, shared: Tensor, residual: Tensor) -> Tensor:
    """Lucas-Kanade in a window around each pixel. Where the window is featureless, the flow stays."""
    difference, slopes = _linearise(pair, shared + residual)
    tent = [float(min(tap + 1, 2 * _WINDOW - 1 - tap)) for tap in range(2 * _WINDOW - 1)]
    damping = difference.square().mean(dim=(1, 2, 3), keepdim=True) + 1e-9
    return _solve_windows(blur(_products(difference, slopes, residual), tent), damping)


def _products(difference: Tensor, slopes: Tensor, flow: Tensor) -> Tensor:
    along_x, along_y = slopes.split(1, dim=1)
    whole = difference + (slopes * flow).sum(dim=1, keepdim=True)
    return torch.cat((slopes.square(), along_x * along_y, slopes * whole, flow), dim=1)


def _solve_windows(products: Tensor, damping: Tensor) -> Tensor:
    """The flow, from the means of `_products` over windows. `damping` pulls it towards the flow so far."""
    xx, yy, xy, evidence_x, evidence_y, before_x, before_y = products.split(1, dim=1)
    xx, yy = xx + damping, yy + damping
    evidence_x, evidence_y = evidence_x + damping * before_x, evidence_y + damping * before_y
    solved = torch.cat((yy * evidence_x - xy * evidence_y, xx * evidence_y - xy * evidence_x), dim=1)
    return solved / (xx * yy - xy * xy).clamp(min=damping * damping)


def smooth(images: Tensor, step: int = 1) -> Tensor:
    """Filtered with [1, 2, 1] along both axes, at every `step`th pixel."""
    padded = F.pad(images, (1, 1, 1, 1), mode="replicate")
    rows = (padded[:, :, :-2:step] + padded[:, :, 2::step]).add(padded[:, :, 1:-1:step], alpha=2)
    return (rows[..., :-2:step] + rows[..., 2::step]).add(rows[..., 1:-1:step], alpha=2) / 16


def window_means(values: Tensor) -> Tensor:
    """Over about seven pixels a side, at every second pixel. `spread` brings them back to all."""
    return smooth(smooth(smooth(values, 2)))


def spread(halved: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(halved, like.shape[-2:], mode="bilinear", align_corners=True)


@torch.no_grad()
def dense_flow(pair: Tensor, levels: int) -> Tensor:
    """The flow between the two grey images of `[B, 2, H, W]`, by Lucas-Kanade in small windows.

    It follows motion of up to about 2 ** levels pixels. Unlike `estimate_flow` it looks only near each pixel,
    and takes the same steps at every size, so it suits tiles and ONNX.
    """
    pyramid = [pair]
    for _ in range(levels - 1):
        pyramid.append(smooth(pyramid[-1], 2))
    flow = torch.zeros_like(pyramid[-1])
    for level in reversed(range(levels)):
        images = smooth(pyramid[level])  # aliasing would bias the flow
        pixels, flow = pixel_grid(images), 2 * spread(flow, images)
        for _ in range(2 if level else 1):
            difference, slopes = _linearise(images, pixels + flow)
            means = window_means(torch.cat((difference.square(), _products(difference, slopes, flow)), dim=1))
            flow = spread(_solve_windows(means[:, 1:], means[:, :1] / 4 + _QUIETEST), images)
    return flow
