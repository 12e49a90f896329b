"""Moving splats between grid space, the world and other axes."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from slatworks.geometry.frame import Frame
from slatworks.geometry.splats import Splats


def turn_about_x(rotations: Tensor, degrees: float) -> Tensor:
    """Quaternions [N, 4], w first, followed by a turn about the X axis."""
    cos, sin = math.cos(math.radians(degrees) / 2), math.sin(math.radians(degrees) / 2)
    w, x, y, z = rotations.unbind(-1)
    return cos * rotations + sin * torch.stack([-x, w, -z, y], dim=-1)


def splats_to_world(splats: Splats, frame: Frame) -> Splats:
    """Splats in grid space, which is Z-up and in voxels, as they lie in the Y-up world."""
    return replace(
        splats,
        positions=frame.to_world(splats.positions),
        scales=splats.scales * frame.voxel_size,
        rotations=turn_about_x(splats.rotations, -90),
    )
