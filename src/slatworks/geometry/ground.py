"""Finding the ground in a depth map. Everything here is in the camera's axes: x right, y down, z forward."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from slatworks.geometry.camera import Camera

_PARALLEL = math.cos(math.radians(12))
_SQUARE = math.sin(math.radians(12))


def surface_normals(points: Tensor, reach: int = 1) -> Tensor:
    """Unit normals [H, W, 3] that face the camera, from points [H, W, 3] `reach` pixels either side."""
    padded = F.pad(points.permute(2, 0, 1), (reach,) * 4, "replicate").permute(1, 2, 0)
    across = padded[reach:-reach, 2 * reach :] - padded[reach:-reach, : -2 * reach]
    down = padded[2 * reach :, reach:-reach] - padded[: -2 * reach, reach:-reach]
    return F.normalize(torch.linalg.cross(down, across), dim=-1, eps=1e-30)


def find_ground(depth: Tensor, known: Tensor, camera: Camera) -> Tensor:
    """The plane [4] whose product with (x, y, z, 1) is a point's height, from the `known` pixels of `depth`.

    Up is the commonest normal that could be the ground's in an upright picture, made square to the walls.
    """
    points = camera.unproject(torch.where(known, depth, math.nan))
    normals = surface_normals(points, max(1, max(camera.size) // 150))[known]
    every = max(1, len(normals) // 20_000)
    points, normals = points[known][::every], normals[::every].nan_to_num()

    up = _commonest(normals, normals[:, 1] < 0.25)
    if up[2] < -0.9 and not camera.orthographic:
        # A plane that faces the camera is the ground seen from above, unless much stands far out from it: a wall.
        heights = points @ up
        if (heights > 0.8 * heights.quantile(0.05)).float().mean() > 0.12:
            upright = normals * -normals[:, 1:2].sign()  # a ceiling counts as well as a floor
            up = _commonest(upright, upright[:, 1] < -0.7)
    for _ in range(3):
        leaning = (normals @ up).abs()
        level, walls = normals[leaning > _PARALLEL], normals[leaning < _SQUARE]
        agreement = level.T @ level - walls.T @ walls + torch.outer(up, up)
        axis = torch.linalg.eigh(agreement).eigenvectors[:, -1]
        up = axis * (axis @ up).sign()
    return torch.cat([up, -_ground_height(points @ up, normals @ up > _PARALLEL)[None]])


def _commonest(normals: Tensor, possible: Tensor) -> Tensor:
    candidates = normals[possible & (normals[:, 0].abs() < 0.5) & normals.any(1)]
    if not len(candidates):
        return torch.tensor([0.0, -1.0, 0.0])
    candidates = candidates[:: max(1, len(candidates) // 300)]
    return candidates[(candidates @ normals.T > _PARALLEL).sum(1).argmax()]


def _ground_height(heights: Tensor, level: Tensor) -> Tensor:
    """The lowest height at which much is level, unless a good part of the scene lies lower still."""
    bottom, top = heights.quantile(torch.tensor([0.002, 0.998]))
    flat = heights[level].sort().values
    if len(flat):
        band = 0.02 * (top - bottom)
        ends = torch.searchsorted(flat, flat + band, right=True)
        support = ends - torch.arange(len(flat))
        first = int((support >= 0.2 * support.max()).int().argmax())
        found = flat[(flat >= flat[first]) & (flat <= flat[first] + 2 * band)].median()
        if (heights < found - 2 * band).float().mean() < 0.25:
            return found
    return bottom
