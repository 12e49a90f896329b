"""What mini's eight channels mean, and their decoding into TRELLIS's raw layouts. Stored files depend on this.

| Channels | Meaning |
|---|---|
| 0–2 | sRGB, as 2·colour − 1 |
| 3–5 | the outward normal; shorter than ½ where the voxel holds something thinner than itself |
| 6 | how far the surface lies from the voxel's centre along the normal, in half voxels |
| 7 | reserved: written as 0 and ignored |
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from slatworks.geometry.splats import SH_C0, Splats
from slatworks.nets.gaussians import GaussianSettings, activate

LATENT_SPACE = "slatworks-mini-1"
RESOLUTION = 64
GROUND = 2.5

_GAUSSIANS = GaussianSettings(reach=3.0, scale=1.0, min_scale=0.05, opacity=0.97, scale_activation="exp")
_SPREAD = ((-0.25, -0.25), (-0.25, 0.25), (0.25, -0.25), (0.25, 0.25))  # four discs tile the voxel's patch of surface
_RADIUS = 0.36


def encode(colours: Tensor, normals: Tensor, offsets: Tensor) -> Tensor:
    """Colours and normals [N, 3], and offsets [N] in voxels → latents [N, 8]."""
    return F.pad(torch.cat([2 * colours - 1, normals, 2 * offsets[:, None]], 1), (0, 1))


def _plane(latents: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Unit normals [N, 3], offsets [N, 1] in voxels, and how much of a plane each voxel is [N, 1], from 0 to 1."""
    leaning_up = latents[:, 3:6] + latents.new_tensor([0, 0, 1e-4])
    flatness = (2 * leaning_up.norm(dim=1, keepdim=True)).clamp(max=1)
    return F.normalize(leaning_up), flatness * (latents[:, 6:7] / 2).clamp(-0.45, 0.5), flatness


def decode_splats(voxels: Tensor, latents: Tensor) -> Splats:
    normals, offsets, flatness = _plane(latents)
    # A disc has two faces, so turn every normal upwards: the rotation from +z to it is then never singular.
    x, y, z = (normals * torch.where(normals[:, 2:] < 0, -1, 1)).unbind(1)
    k = 1 / (1 + z)
    tangents = torch.stack([1 - k * x * x, -k * x * y, -x, -k * x * y, 1 - k * y * y, -y], 1).view(-1, 2, 3)
    positions = (normals * offsets)[:, None] + latents.new_tensor(_SPREAD) @ tangents
    thickness = torch.lerp(torch.full_like(flatness, _RADIUS), torch.full_like(flatness, 0.12), flatness)
    alike = [
        latents[:, :3] / (2 * SH_C0),
        F.pad(thickness, (2, 0), value=_RADIUS).log(),
        torch.stack([z, -y, x, torch.zeros_like(z)], 1),  # the identity, which `activate` adds, completes it
        torch.zeros_like(flatness),
    ]
    raw = [(2 * positions / _GAUSSIANS.reach).atanh().flatten(1), *(part.repeat(1, len(_SPREAD)) for part in alike)]
    return activate(torch.cat(raw, 1), voxels, _GAUSSIANS)


def decode_cubes(latents: Tensor) -> Tensor:
    """One FlexiCubes cell [N, 101] for each voxel. Something thin fills its voxel, so that it is not lost."""
    normals, offsets, flatness = _plane(latents)
    corners = latents.new_tensor([[c & 1, c >> 1 & 1, c >> 2] for c in range(8)]) - 0.5
    distances = torch.lerp(torch.full_like(flatness, -0.5), normals @ corners.T - offsets, flatness)
    attributes = ((latents[:, :6] + 1) / 2).logit(eps=0.02).repeat(1, 8)
    return torch.cat([(distances + 1) / RESOLUTION, latents.new_zeros(len(latents), 45), attributes], 1)
