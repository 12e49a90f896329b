"""Layers that several of TRELLIS's networks share."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slatworks.nets.sparse import SparseConv

BLOCK_EPS = 1e-6  # of the norms inside transformer and sparse residual blocks; all others use PyTorch's 1e-5


def normalise(x: Tensor, eps: float = 1e-5) -> Tensor:
    """LayerNorm without weights. PyTorch's kernels take the statistics in float32 whatever the input's precision."""
    return F.layer_norm(x, x.shape[-1:], eps=eps)


def modulate(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """LayerNorm(x)·(1 + scale) + shift in one kernel, which works because all rows share one time."""
    return F.layer_norm(x, x.shape[-1:], 1 + scale, shift, BLOCK_EPS)


class FloatNorm(nn.LayerNorm):
    """An affine LayerNorm whose weights stay in float32."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.float()).to(x.dtype)


class FeedForward(nn.Module):
    def __init__(self, width: int, ratio: float) -> None:
        super().__init__()
        hidden = int(width * ratio)
        self.mlp = nn.Sequential(nn.Linear(width, hidden), nn.GELU("tanh"), nn.Linear(hidden, width))

    def forward(self, x: Tensor) -> Tensor:
        return self.mlp(x)


class Convolution(nn.Module):
    """A sparse convolution, one level down, where the checkpoints keep its weights."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = SparseConv(inputs, outputs)

    def forward(self, x: Tensor, table: Tensor) -> Tensor:
        return self.conv(x, table)


def count_heads(width: int, heads: int | None, head_width: int) -> int:
    heads = heads or width // head_width
    if not heads or width % heads:
        raise ValueError(f"{width} channels do not divide into {heads} heads")
    return heads


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: Callable[[Tensor], Tensor], x: Tensor, dtype: torch.dtype) -> Tensor:
        x = x.to(dtype)
        ctx.step = step
        ctx.save_for_backward(x)
        return step(x).float()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, None]:
        x = ctx.saved_tensors[0].detach().requires_grad_()
        size = grad.abs().amax().clamp_min(torch.finfo(grad.dtype).tiny)
        with torch.enable_grad():
            out = ctx.step(x)
        return None, torch.autograd.grad(out, x, (grad / size).to(out.dtype))[0].float() * size, None


def recomputed(step: Callable[[Tensor], Tensor], x: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """`step(x.to(dtype))` in float32, for a step with frozen weights.

    The backward pass runs the step again instead of keeping its activations, and passes the gradient through at unit
    size, since that of a loss averaged over a picture or a grid would underflow float16.
    """
    return _Recomputed.apply(step, x, dtype)
