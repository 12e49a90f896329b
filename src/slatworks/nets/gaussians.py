"""From a decoder's raw values to splats.

A voxel with G Gaussians has 14·G values, grouped by attribute: offsets [G, 3], colours [G, 3], scales [G, 3],
rotations [G, 4] and opacities [G].
"""

import math
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from slatworks.geometry.splats import SH_C0, Splats

WIDTHS = (3, 3, 3, 4, 1)


@dataclass(frozen=True)
class GaussianSettings:
    """Lengths are in voxels."""

    reach: float  # the side of the cube around a voxel's centre that its Gaussians stay in
    scale: float  # the deviation that a raw 0 gives, before `min_scale` is added in quadrature
    min_scale: float
    opacity: float  # the opacity that a raw 0 gives
    gains: tuple[float, float, float, float, float] = (1, 1, 1, 1, 1)  # factors on the five raw groups
    scale_activation: Literal["softplus", "exp"] = "softplus"
    scale_unit: float = 1.0  # the length in which the activation's result is measured


def activate(raw: Tensor, voxels: Tensor, settings: GaussianSettings, perturbation: Tensor | None = None) -> Splats:
    """Splats [N·G] in grid space, where voxel v spans [v, v + 1], from `raw` [N, 14·G] at `voxels` [N, 3].

    `perturbation` [G, 3] is added to the raw offsets, which spreads a voxel's Gaussians. Colours are degree-0
    harmonic coefficients, and rotations are offsets from the identity.
    """
    count = raw.shape[1] // sum(WIDTHS)
    groups = raw.float().split([count * width for width in WIDTHS], dim=1)
    offsets, colours, scales, rotations, opacities = (
        gain * group.unflatten(1, (count, -1)) for gain, group in zip(settings.gains, groups, strict=True)
    )
    if perturbation is not None:
        offsets = offsets + perturbation
    resting = settings.scale / settings.scale_unit
    if settings.scale_activation == "softplus":
        scales = F.softplus(scales + math.log(math.expm1(resting)))
    else:
        scales = resting * scales.exp()
    return Splats(
        positions=(voxels[:, None] + 0.5 + settings.reach / 2 * offsets.tanh()).flatten(0, 1),
        scales=((settings.scale_unit * scales).square() + settings.min_scale**2).sqrt().flatten(0, 1),
        rotations=F.normalize(rotations + rotations.new_tensor([1, 0, 0, 0]), dim=-1).flatten(0, 1),
        opacities=torch.sigmoid(opacities + math.log(settings.opacity / (1 - settings.opacity))).flatten(),
        colours=(0.5 + SH_C0 * colours).flatten(0, 1),
    )
