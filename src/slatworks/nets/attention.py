"""Fused attention over rows packed end to end. Queries, keys and values are [..., rows, heads, d]."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor

from slatworks.nets.sparse import row_keys


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    """[B, n, heads, d] over [B, m, heads, d] → [B, n, heads·d]."""
    out = F.scaled_dot_product_attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), mask)
    return out.transpose(1, 2).flatten(2)


def join(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Concatenate, without copying a single part."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), dim)


def attend_within_samples(q: Tensor, k: Tensor, v: Tensor, lengths: Sequence[int]) -> Tensor:
    """Self-attention of [B, N, heads, d], whose N rows are consecutive samples of these lengths.

    Neighbours of equal length share a call. The rest get one each: a sample is thousands of rows, and padding would
    need a mask, which rules out the fastest kernels.
    """
    runs = [(length, length * len(list(run))) for length, run in groupby(filter(None, lengths))]
    splits = [part.split([rows for _, rows in runs], dim=1) for part in (q, k, v)]
    outs = []
    for (length, rows), *parts in zip(runs, *splits, strict=True):
        queries, keys, values = (part.reshape(-1, length, *q.shape[2:]) for part in parts)
        outs.append(attend(queries, keys, values).reshape(len(q), rows, -1))
    return join(outs, dim=1)


@dataclass(frozen=True)
class Partition:
    """Voxels grouped into cubic attention windows. Windows of like size are padded to one length and batched."""

    batches: list[tuple[Tensor, Tensor]]  # rows [windows, length], and which of them are not padding
    places: Tensor  # [N] where each voxel lies in the batches, flattened and joined

    @staticmethod
    def of(coords: Tensor, size: int, shift: int) -> "Partition":
        """Windows are the voxels of a sample with equal (position + shift) // size."""
        keys, _ = row_keys(torch.cat([coords[:, :1], (coords[:, 1:] + shift) // size], dim=1))
        ordered, order = keys.sort(stable=True)
        counts = ordered.unique_consecutive(return_counts=True)[1]
        starts = counts.cumsum(0) - counts
        lengths = counts.new_tensor([length << octave for octave in range(3 * size.bit_length()) for length in (8, 12)])
        padded = lengths[torch.searchsorted(lengths, counts)]
        batches, places, filled = [], torch.empty_like(order), 0
        for length in padded.unique().tolist():
            chosen, slots = padded == length, torch.arange(length, device=coords.device)
            real = slots < counts[chosen, None]
            rows = order[starts[chosen, None] + slots * real]
            places[rows[real]] = filled + real.flatten().nonzero()[:, 0]
            batches.append((rows, real))
            filled += rows.numel()
        return Partition(batches, places)

    def attend(self, qkv: Tensor) -> Tensor:
        """Self-attention within each window: [N, 3, heads, d] → [N, heads·d]."""
        outs = []
        for rows, real in self.batches:
            q, k, v = qkv.index_select(0, rows.flatten()).unflatten(0, rows.shape).unbind(2)
            outs.append(attend(q, k, v, real[:, None, None]).flatten(0, 1))
        return join(outs).index_select(0, self.places)
