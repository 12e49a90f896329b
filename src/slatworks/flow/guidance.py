"""Classifier-free guidance, and several conditions for one sample."""

from collections.abc import Callable, Sequence
from itertools import cycle

import torch
from torch import Tensor

from slatworks.flow.sampler import Field
from slatworks.flow.schedule import Sampling

Network = Callable[[Tensor, float, bool], tuple[Tensor, Tensor | None]]
"""(x, t, both) → the conditional velocity and, if `both`, the negative one. One call, so that they can share work."""


def guided(network: Network, sampling: Sampling) -> Field:
    low, high = sampling.interval

    def field(x: Tensor, t: float) -> Tensor:
        velocity, negative = network(x, t, sampling.strength != 0 and low <= t <= high)
        return velocity if negative is None else velocity + sampling.strength * (velocity - negative)

    return field


def in_turn(fields: Sequence[Field]) -> Field:
    """Step i follows field i mod n: TRELLIS's "stochastic" use of several pictures."""
    turns = cycle(fields)
    return lambda x, t: next(turns)(x, t)


def averaged(fields: Sequence[Field]) -> Field:
    """Every step follows the mean: TRELLIS's "multidiffusion" use of several pictures."""
    return lambda x, t: torch.stack([field(x, t) for field in fields]).mean(0)
