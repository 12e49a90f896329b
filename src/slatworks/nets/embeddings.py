"""Sinusoidal embeddings of positions and times."""

import torch
import torch.nn.functional as F
from torch import Tensor


def _angles(values: Tensor, count: int) -> Tensor:
    return values.float()[..., None] * 10000 ** -(torch.arange(count, device=values.device) / count)


def position_embedding(positions: Tensor, width: int) -> Tensor:
    """Indices [N, 3] → [N, width]: for each axis in turn width // 6 sines, then as many cosines; zeros fill up."""
    angles = _angles(positions, width // 6)
    return F.pad(torch.cat([angles.sin(), angles.cos()], dim=-1).flatten(1), (0, width % 6))


def time_embedding(times: Tensor, width: int = 256) -> Tensor:
    """Times [B] on a scale of 0 to 1000 → [B, width]: cosines, then sines."""
    angles = _angles(times, width // 2)
    return torch.cat([angles.cos(), angles.sin()], dim=-1)
