"""The one sampler. Jobs differ in the field, the start and the correction that they give it."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor

from slatworks.progress import Tick

Field = Callable[[Tensor, float], Tensor]
"""(x, t) → the velocity at x."""

Correction = Callable[[Tensor, Tensor, float], Tensor]
"""(x, velocity, t) → the velocity to step with instead."""


def sample(
    field: Field, x: Tensor, times: Sequence[float], correction: Correction | None = None, tick: Tick | None = None
) -> Tensor:
    """Integrate from the state `x` at `times[0]` to `times[-1]` with Euler steps."""
    for t, following in pairwise(times):
        velocity = field(x, t)
        if correction:
            velocity = correction(x, velocity, t)
        x = x - (t - following) * velocity
        if tick:
            tick()
    return x
