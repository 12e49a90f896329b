"""Finding the ground in a depth map. Everything here is in the camera's axes: x right, y down, z forward."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from slatworks.errors import SlatworksError
from slatworks.geometry.camera import Camera

_PARALLEL = math.cos(math.radians(12))
_SQUARE = math.sin(math.radians(12))


def _patches(points: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """Places [M, 3] and unit normals that face the camera, from the mean known point of each small block of pixels."""
    spacing = int(known.float().mean().sqrt().reciprocal().ceil())  # between the points of a sparse map
    block = min(max(max(known.shape) // 160, spacing), max(1, min(known.shape) // 3))
    sums = F.avg_pool2d(F.pad(points, (0, 1), value=1).mul(known[..., None]).permute(2, 0, 1), block).permute(1, 2, 0)
    means = sums[..., :3] / sums[..., 3:]
    normals = torch.linalg.cross(means[2:, 1:-1] - means[:-2, 1:-1], means[1:-1, 2:] - means[1:-1, :-2])
    sound = (normals + means[1:-1, 1:-1]).isfinite().all(-1)
    if not sound.any():
        raise SlatworksError("The depth map has too few points to find the ground in. Give a denser or larger one.")
    return means[1:-1, 1:-1][sound], F.normalize(normals[sound], eps=1e-30)


def find_ground(depth: Tensor, known: Tensor, camera: Camera) -> Tensor:
    """The plane [4] whose product with (x, y, z, 1) is a point's height, from the `known` pixels of `depth`.

    Up is the commonest normal that could be the ground's in an upright picture, made square to the walls.
    """
    points, normals = _patches(camera.unproject(depth.where(known, 0)), known)

    up = _commonest(normals, normals[:, 1] < 0.25)
    if up[2] < -0.9 and not camera.orthographic:
        # A plane that faces the camera is the ground seen from above, unless much stands far out from it: a wall.
        heights = points @ up
        if (heights > 0.8 * heights.quantile(0.05)).float().mean() > 0.12:
            upright = normals * -normals[:, 1:2].sign()  # a ceiling counts as well as a floor
            up = _commonest(upright, upright[:, 1] < -0.7)
    near = torch.ones(len(normals), dtype=torch.bool)
    for _ in range(6):  # each pass trusts the better part of the level and upright normals
        leaning = (normals @ up).abs()
        is_level, is_wall = leaning > _PARALLEL, leaning < _SQUARE
        level, walls = normals[is_level & near], normals[is_wall & near]
        axis = torch.linalg.eigh(level.T @ level - walls.T @ walls + torch.outer(up, up)).eigenvectors[:, -1]
        up = axis * (axis @ up).sign()
        errors = torch.where(is_level, torch.linalg.cross(normals, up[None]).norm(dim=1), (normals @ up).abs())
        near = errors <= 1.5 * errors[is_level | is_wall].nanmedian()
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
