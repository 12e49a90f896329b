"""Sinusoidal embeddings of positions and times."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def _angles(values: Tensor, count: int) -> Tensor:
    # Angles reach 1000, where the last bit of a frequency shows. Made on the CPU, they are the same on every device.
    frequencies = torch.exp(-math.log(10000) * torch.arange(count, device="cpu") / count)
    return values.float()[..., None] * frequencies.to(values.device)


def position_embedding(positions: Tensor, width: int) -> Tensor:
    """Indices [N, 3] → [N, width]: for each axis in turn width // 6 sines, then as many cosines; zeros fill up."""
    angles = _angles(positions, width // 6)
    return F.pad(torch.cat([angles.sin(), angles.cos()], dim=-1).flatten(1), (0, width % 6))


def time_embedding(times: Tensor, width: int = 256) -> Tensor:
    """Times [B] on a scale of 0 to 1000 → [B, width]: cosines, then sines."""
    angles = _angles(times, width // 2)
    return torch.cat([angles.cos(), angles.sin()], dim=-1)
