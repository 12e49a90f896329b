"""Convolution and resampling on sparse voxels.

Voxels are distinct int64 rows `coords` [N, 4] of (sample, x, y, z), in any order and of any extent, with one feature
row each. Samples never interact. Kernels are [out, 3, 3, 3, in] over (x, y, z), and are not flipped.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def row_chunks(rows: int, width: int, device: torch.device) -> Iterator[slice]:
    """Slices of `rows` that bound a temporary of `width` values a row: cache-sized on a CPU, larger elsewhere."""
    step = max(256, (1 << 21 if device.type == "cpu" else 1 << 26) // width)
    return (slice(start, start + step) for start in range(0, rows, step))


def grid_offsets(side: int, device: torch.device | None = None) -> Tensor:
    """The cells [side³, 3] of a cube, z fastest."""
    return torch.cartesian_prod(*[torch.arange(side, device=device)] * 3)


def row_keys(coords: Tensor) -> tuple[Tensor, Tensor]:
    """Integers [N] that sort as the rows do, and the step [4] of each column. A step past an edge meets no row."""
    if not len(coords):
        return coords[:, 0], coords.new_ones(4)
    coords = coords - coords.amin(0)
    extent = (coords.amax(0) + 2).tolist()
    steps = coords.new_tensor([math.prod(extent[axis + 1 :]) for axis in range(4)])
    return (coords * steps).sum(1), steps


def neighbour_table(coords: Tensor) -> Tensor:
    """For each voxel, the rows [N, 27] (int32) of its 3×3×3 neighbourhood, z fastest. An absent voxel's row is N."""
    keys, steps = row_keys(coords)
    ordered, order = keys.sort()
    taps = ((grid_offsets(3, coords.device) - 1) * steps[1:]).sum(1)
    table = torch.empty(len(coords), 27, dtype=torch.int32, device=coords.device)
    for rows in row_chunks(len(coords), 4 * 27, coords.device):
        wanted = keys[rows, None] + taps
        found = torch.searchsorted(ordered, wanted).clamp_(max=len(coords) - 1)
        table[rows] = torch.where(ordered[found] == wanted, order[found], len(coords))
    return table


def _gathered(x: Tensor, table: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Chunks of `table`'s rows, with the features [rows, taps·C] that they name. Row len(x) reads as zeros."""
    padded = F.pad(x, (0, 0, 0, 1))
    width = table.shape[1] * x.shape[1]
    for rows in row_chunks(len(table), width, x.device):
        yield rows, padded.index_select(0, table[rows].flatten()).view(-1, width)


class _Convolution(torch.autograd.Function):
    """Gather and multiply, keeping only the input.

    Voxel q is tap k of p exactly when p is tap 26 − k of q. So the backward pass gathers too, with no scatter: it is
    deterministic, and one gather of the output's gradient serves both the input's gradient and the kernel's.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, table: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, table, weight)
        out = x.new_empty(len(table), len(weight))
        for rows, taps in _gathered(x, table):
            torch.addmm(bias, taps, weight.flatten(1).T, out=out[rows])
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, table, weight = ctx.saved_tensors
        for_x, _, for_weight, for_bias = ctx.needs_input_grad
        mirrored = weight.flatten(1, 3).flip(1).transpose(0, 1).flatten(0, 1)  # [27·out, in]
        grad_x = torch.empty_like(x)
        grad_mirrored = torch.zeros_like(mirrored, dtype=torch.promote_types(x.dtype, torch.float32))
        for rows, taps in _gathered(grad, table):
            if for_x:
                grad_x[rows] = taps @ mirrored
            if for_weight:
                grad_mirrored += taps.T @ x[rows]
        grad_weight = grad_mirrored.unflatten(0, (27, -1)).flip(0).transpose(0, 1).reshape(weight.shape)
        return grad_x if for_x else None, None, grad_weight if for_weight else None, grad.sum(0) if for_bias else None


def convolve(x: Tensor, table: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Features [N, in] → [N, out] at the same voxels, given their `neighbour_table`. Follows autocast."""
    kind = x.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else weight.dtype
    return _Convolution.apply(x.to(dtype), table, weight.to(dtype), bias.to(dtype))


class SparseConv(nn.Module):
    """A 3×3×3 convolution whose outputs exist only at its input's voxels. Absent voxels count as zero."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = (27 * inputs) ** -0.5
        self.weight = nn.Parameter(torch.empty(outputs, 3, 3, 3, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor, table: Tensor) -> Tensor:
        return convolve(x, table, self.weight, self.bias)


@dataclass(frozen=True)
class Halving:
    """Voxels and their M parents on a grid of half the resolution."""

    coords: Tensor  # [M, 4] the parents, sorted
    parents: Tensor  # [N] each voxel's parent
    children: Tensor  # [M, 8] each parent's voxels; N where there is none

    @staticmethod
    def of(coords: Tensor) -> "Halving":
        halved = torch.cat([coords[:, :1], coords[:, 1:] // 2], dim=1)
        distinct, parents = row_keys(halved)[0].unique(return_inverse=True)
        children = coords.new_full((len(distinct), 8), len(coords))
        corners = (coords[:, 1:] % 2 * coords.new_tensor([4, 2, 1])).sum(1)
        children[parents, corners] = torch.arange(len(coords), device=coords.device)
        return Halving(halved[children.amin(1)], parents, children)

    def downsample(self, x: Tensor) -> Tensor:
        """[N, C] → [M, C]: the children's sum over their number plus one, which is what TRELLIS was trained with."""
        total = F.pad(x, (0, 0, 0, 1)).index_select(0, self.children.flatten()).unflatten(0, (-1, 8)).sum(1)
        return total / ((self.children < len(x)).sum(1, keepdim=True) + 1)

    def upsample(self, x: Tensor) -> Tensor:
        """[M, C] → [N, C]: each voxel copies its parent."""
        return x.index_select(0, self.parents)

    def convolve_upsampled(self, x: Tensor, table: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """`convolve(self.upsample(x), ...)`, with each tap's product taken once a parent instead of once a voxel."""
        products = F.linear(x, weight.flatten(1, 3).transpose(0, 1).flatten(0, 1)).view(27 * len(x), len(weight))
        parents = F.pad(self.parents, (0, 1), value=len(x))
        wanted = (27 * parents[table] + torch.arange(27, device=x.device)).clamp_(max=len(products))
        return torch.cat([taps.unflatten(1, (27, -1)).sum(1) for _, taps in _gathered(products, wanted)]) + bias


def subdivide(coords: Tensor) -> Tensor:
    """Children [8N, 4] on a grid of twice the resolution: row 8r + 4i + 2j + k lies at 2·coords[r] + (i, j, k)."""
    corners = F.pad(grid_offsets(2, coords.device), (1, 0))
    return (coords[:, None] * coords.new_tensor([1, 2, 2, 2]) + corners).flatten(0, 1)


def _reach_of_children(device: torch.device) -> Tensor:
    """Where each child's taps lie [8, 27, 3], in children from its parent's first: −1 to 2."""
    return grid_offsets(2, device)[:, None] + grid_offsets(3, device) - 1


def _cell_number(cells: Tensor, side: int) -> Tensor:
    return (cells[..., 0] * side + cells[..., 1]) * side + cells[..., 2]


def subdivide_table(table: Tensor) -> Tensor:
    """The neighbour table of `subdivide(coords)` from that of `coords`, with no search."""
    reach = _reach_of_children(table.device).flatten(0, 1)
    children = table[:, _cell_number(reach // 2 + 1, 3)].mul_(8).add_(_cell_number(reach % 2, 2).to(table.dtype))
    return children.clamp_(max=8 * len(table)).reshape(-1, 27)


def convolve_subdivided(x: Tensor, table: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Copy each row of `x` to its 8 children and convolve those: [N, in] → [8N, out]. `table` is the parents'.

    A child's 27 taps reach only 2×2×2 parents, so the weights that meet the same parent are summed first.
    """
    corners = grid_offsets(2, x.device)
    met = _cell_number(_reach_of_children(x.device) // 2 + 1 - corners[:, None], 2)
    kernels = torch.einsum("ctp,oti->cpio", F.one_hot(met, 8).float(), weight.flatten(1, 3).float())
    kernels = kernels.flatten(1, 2).to(x.dtype)
    out = x.new_empty(len(x), 8, len(weight))
    for rows, taps in _gathered(x, table[:, _cell_number(corners[:, None] + corners, 3).flatten()]):
        out[rows] = torch.baddbmm(bias, taps.unflatten(1, (8, -1)).transpose(0, 1), kernels).transpose(0, 1)
    return out.flatten(0, 1)
