"""The transformer that both flows share.

Rows are [branches, N, C]: the N tokens of all samples end to end, once for each guidance branch. All share one time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from weakref import WeakValueDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slatworks.nets.attention import attend, attend_within_samples, join
from slatworks.nets.embeddings import time_embedding
from slatworks.nets.trellis.layers import BLOCK_EPS, FeedForward, FloatNorm, count_heads, modulate

KEPT_TIMES = 128  # times whose modulations are kept, at about 0.3 MB each


@dataclass(eq=False)
class Context:
    """A condition as one flow's cross-attention reads it."""

    tokens: Tensor  # [L, D]
    constants: list[Tensor] | None = None  # if the tokens are all zero: each block's output, whatever the query
    memories: list[tuple[Tensor, Tensor]] | None = None  # each block's keys and values, if there was room for them

    def kept_bytes(self) -> int:
        return sum(keys.nbytes + values.nbytes for keys, values in self.memories or [])


class HeadNorm(nn.Module):
    def __init__(self, heads: int, width: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(heads, width // heads))

    def forward(self, x: Tensor) -> Tensor:
        return (F.rms_norm(x.float(), x.shape[-1:], eps=1e-24) * self.gamma).to(x.dtype)


class _Attention(nn.Module):
    def __init__(self, width: int, heads: int, qk_norm: bool) -> None:
        super().__init__()
        self.heads = heads
        self.q_rms_norm = HeadNorm(heads, width) if qk_norm else nn.Identity()
        self.k_rms_norm = HeadNorm(heads, width) if qk_norm else nn.Identity()
        self.to_out = nn.Linear(width, width)


class SelfAttention(_Attention):
    def __init__(self, width: int, heads: int, qk_norm: bool) -> None:
        super().__init__(width, heads, qk_norm)
        self.to_qkv = nn.Linear(width, 3 * width)

    def forward(self, x: Tensor, lengths: Sequence[int]) -> Tensor:
        q, k, v = self.to_qkv(x).unflatten(2, (3, self.heads, -1)).unbind(2)
        return self.to_out(attend_within_samples(self.q_rms_norm(q), self.k_rms_norm(k), v, lengths))


class CrossAttention(_Attention):
    def __init__(self, width: int, condition_width: int, heads: int, qk_norm: bool) -> None:
        super().__init__(width, heads, qk_norm)
        self.to_q = nn.Linear(width, width)
        self.to_kv = nn.Linear(condition_width, 2 * width)

    def memory(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Keys and values [1, L, heads, d] of a condition [L, D]."""
        k, v = self.to_kv(tokens.to(self.to_kv.weight)[None]).unflatten(2, (2, self.heads, -1)).unbind(2)
        return self.k_rms_norm(k).contiguous(), v.contiguous()

    def constant(self) -> Tensor:
        """The output [C] under an all-zero condition, whose values all equal their bias."""
        return self.to_out(self.to_kv.bias.chunk(2)[1])

    def forward(self, x: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        q = self.q_rms_norm(self.to_q(x)[None].unflatten(2, (self.heads, -1)))
        return self.to_out(attend(q, keys, values)[0])


class Modulation(nn.Sequential):
    """A map from the time embedding to scales and shifts. These are a quarter of a flow's weights and run once for
    each time, so they stay on the CPU."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(nn.SiLU(), nn.Linear(inputs, outputs))

    def forward(self, embedding: Tensor) -> Tensor:
        return super().forward(embedding.to(next(self.parameters())))


class TimeEmbedder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(256, width), nn.SiLU(), nn.Linear(width, width))

    def forward(self, t: float) -> Tensor:
        return self.mlp(time_embedding(next(self.parameters()).new_tensor([1000 * t])))


class Block(nn.Module):
    def __init__(
        self, index: int, width: int, condition_width: int, heads: int, ratio: float, qk_norm: bool, cross_norm: bool
    ) -> None:
        super().__init__()
        self.index = index
        self.adaLN_modulation = Modulation(width, 6 * width)
        self.self_attn = SelfAttention(width, heads, qk_norm)
        self.norm2 = FloatNorm(width, BLOCK_EPS)
        self.cross_attn = CrossAttention(width, condition_width, heads, cross_norm)
        self.mlp = FeedForward(width, ratio)

    def _conditioned(self, h: Tensor, context: Context) -> Tensor:
        if context.constants:
            return h + context.constants[self.index]
        memory = context.memories[self.index] if context.memories else self.cross_attn.memory(context.tokens)
        return h + self.cross_attn(self.norm2(h), *memory)

    def forward(
        self, h: Tensor, modulation: Tensor, lengths: Sequence[int], branches: Sequence[Sequence[tuple[Context, int]]]
    ) -> Tensor:
        """A branch lists its contexts, each with the rows it covers. `h` may be one copy that all branches share."""
        shift1, scale1, gate1, shift2, scale2, gate2 = modulation.chunk(6)
        h = torch.addcmul(h, gate1, self.self_attn(modulate(h, scale1, shift1), lengths))
        parts = [
            self._conditioned(part, context)
            for rows, runs in zip(h.expand(len(branches), -1, -1), branches, strict=True)
            for part, (context, _) in zip(rows.split([count for _, count in runs]), runs, strict=True)
        ]
        h = join(parts).unflatten(0, (len(branches), -1))
        return torch.addcmul(h, gate2, self.mlp(modulate(h, scale2, shift2)))


class FlowTransformer(nn.Module):
    """The blocks, and what can be computed once for a time or a condition. Its weights must not change after use."""

    context_budget = 600_000_000  # bytes of keys and values to keep: four pictures' or fifty prompts' at full size

    def __init__(
        self,
        *,
        model_channels: int,
        cond_channels: int,
        num_blocks: int,
        num_heads: int | None = None,
        num_head_channels: int = 64,
        mlp_ratio: float = 4,
        qk_rms_norm: bool = False,
        qk_rms_norm_cross: bool = False,
    ) -> None:
        super().__init__()
        heads = count_heads(model_channels, num_heads, num_head_channels)
        self.width, self.condition_width = model_channels, cond_channels
        self.t_embedder = TimeEmbedder(model_channels)
        self.blocks = nn.ModuleList(
            Block(index, model_channels, cond_channels, heads, mlp_ratio, qk_rms_norm, qk_rms_norm_cross)
            for index in range(num_blocks)
        )
        self._contexts: WeakValueDictionary[int, Context] = WeakValueDictionary()
        self._modulations: dict[float, dict[nn.Module, Tensor]] = {}

    def context(self, tokens: Tensor) -> Context:
        """Prepare a condition [L, D]. The result is shared by all who ask, and freed when the last lets go.

        Keys and values are kept first come, first served. A scene visits its windows in a cycle, so evicting the
        oldest would never give a hit; the conditions that find no room pay about 3% more for each forward.
        """
        if (known := self._contexts.get(id(tokens))) is not None:
            return known
        context = Context(tokens)
        layers = [module for module in self.modules() if isinstance(module, CrossAttention)]
        needed = sum(len(tokens) * layer.to_kv.bias.nbytes for layer in layers)
        if not tokens.any():
            context.constants = [layer.constant() for layer in layers]
        elif needed + sum(other.kept_bytes() for other in self._contexts.values()) <= self.context_budget:
            context.memories = [layer.memory(tokens) for layer in layers]
        self._contexts[id(tokens)] = context
        return context

    @torch.inference_mode(False)  # the result outlives the call, and later callers may want gradients
    def modulations(self, t: float) -> dict[nn.Module, Tensor]:
        """The output of every `Modulation` at time t, on the flow's device and in the blocks' precision."""
        if t not in self._modulations:
            if len(self._modulations) == KEPT_TIMES:
                del self._modulations[next(iter(self._modulations))]
            embedding = self.t_embedder(t)
            self._modulations[t] = {
                module: module(embedding)[0].to(embedding.device)
                for module in self.modules()
                if isinstance(module, Modulation)
            }
        return self._modulations[t]

    def transform(self, h: Tensor, t: float, lengths: Sequence[int], branches: Sequence[Sequence[Context]]) -> Tensor:
        """Tokens [N, C] → [branches, N, C]. Samples have these `lengths`, and one context each in every branch.

        The branches share all work before the first cross-attention.
        """
        modulations = self.modulations(t)
        runs = [_runs(contexts, lengths) for contexts in branches]
        h = h.to(next(iter(modulations.values())).dtype)[None]
        for block in self.blocks:
            h = block(h, modulations[block.get_submodule("adaLN_modulation")], lengths, runs)
        return h


def _runs(contexts: Sequence[Context], lengths: Sequence[int]) -> list[tuple[Context, int]]:
    """Merge neighbouring samples that have the same context, and drop empty ones."""
    samples = [(context, length) for context, length in zip(contexts, lengths, strict=True) if length]
    return [(context, sum(length for _, length in run)) for context, run in groupby(samples, lambda pair: pair[0])]
