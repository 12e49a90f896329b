"""Where splats land on the screen, by the rules of Mip-Splatting (Yu et al., 2024).

Arrays here hold one quantity per row and one splat per column, so that all arithmetic runs over contiguous memory.
"""

import math

import torch
from torch import Tensor

from slatworks.geometry.camera import Camera

FILTER = 0.1  # pixels² added to each footprint's variance; TRELLIS's decoder was trained with this value
REACH = 3.0  # a footprint ends this many standard deviations from its centre
MIN_ALPHA = 1 / 255  # and where it is fainter than this
MARGIN = 0.15  # of the picture's size: further outside it, perspective stretches a splat no more


def project(camera: Camera, positions: Tensor, scales: Tensor, rotations: Tensor, opacities: Tensor) -> Tensor:
    """Footprints [7, N]: x, y, shear, a, c, level, depth. Differentiable wherever the depth is positive.

    At (dx, dy) pixels from (x, y), alpha = exp(level − ½·(a·(dx − shear·dy)² + c·dy²)). Unlike an inverse
    covariance, this form stays accurate in float32 for long, thin splats.

    The depth is 0 or less for a splat that is not to be drawn. In perspective that is one which reaches the camera's
    own plane, where the projection is far from linear. No fixed near distance would suit scenes in any units.
    """
    fx, fy, cx, cy = camera.intrinsics
    pose = camera.world_to_camera.to(positions)
    x, y, z = torch.addmm(pose[:3, 3:], pose[:3, :3], positions.T)
    across, down, along = _axes(rotations, pose[:3, :3]) * scales.T.contiguous()
    if camera.orthographic:
        across, down, depth = across * fx, down * fy, z
    else:
        width, height = camera.size
        x, y = x / z, y / z
        across = (across - along * x.clamp((-MARGIN * width - cx) / fx, ((1 + MARGIN) * width - cx) / fx)) * (fx / z)
        down = (down - along * y.clamp((-MARGIN * height - cy) / fy, ((1 + MARGIN) * height - cy) / fy)) * (fy / z)
        depth = z * (z * z > REACH**2 * _dot(along, along))
    xx, xy, yy = _dot(across, across), _dot(across, down), _dot(down, down)
    # The determinant as a sum of squares: xx·yy − xy² cancels to noise for a flat splat seen edge on.
    minors = [across[i] * down[j] - across[j] * down[i] for i, j in ((0, 1), (1, 2), (2, 0))]
    sharp = minors[0].square() + minors[1].square() + minors[2].square()
    blurred = sharp + FILTER * (xx + yy + FILTER)
    yy = yy + FILTER
    level = (opacities * (sharp / blurred).sqrt()).log()
    return torch.stack([x * fx + cx, y * fy + cy, xy / yy, yy / blurred, 1 / yy, level, depth])


def fall(level: Tensor) -> Tensor:
    """How far log alpha falls from a footprint's centre to its edge. Negative if even the centre is too faint."""
    return (level - math.log(MIN_ALPHA)).clamp_(max=REACH**2 / 2)


def _dot(u: Tensor, v: Tensor) -> Tensor:
    return (u[0] * v[0]).addcmul_(u[1], v[1]).addcmul_(u[2], v[2])


def _axes(rotations: Tensor, turn: Tensor) -> Tensor:
    """turn · R(q) as [3, 3, N] for unit quaternions q [N, 4]."""
    w, x, y, z = rotations.T.contiguous()
    xx, yy, zz, xy, xz, yz, wx, wy, wz = x * x, y * y, z * z, x * y, x * z, y * z, w * x, w * y, w * z
    halves = [0.5 - yy - zz, xy - wz, xz + wy, xy + wz, 0.5 - xx - zz, yz - wx, xz - wy, yz + wx, 0.5 - xx - yy]
    return (2 * turn @ torch.stack(halves).view(3, -1)).view(3, 3, -1)
