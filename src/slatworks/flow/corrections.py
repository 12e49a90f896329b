"""Changes to the velocity at each step. No gradient ever passes through a flow network."""

from collections.abc import Callable

import torch
from torch import Tensor

from slatworks.flow.sampler import Correction

Loss = Callable[[Tensor], Tensor | None]
"""A clean latent → what is to be minimised, or None if it is good enough."""


def pinned(target: Tensor, kept: Tensor, below: float = 1.0) -> Correction:
    """At times up to `below`, go straight to `target` where `kept` is set: from t = 1, that is `target` plus noise."""
    return lambda x, velocity, t: torch.where(kept, (x - target) / t, velocity) if t <= below else velocity


def descend(
    loss: Loss, start: Tensor, iterations: int, rate: float, epsilon: float = 1e-8, settle: bool = False
) -> Tensor:
    """Adam from a fresh state. Gradients well under `epsilon` move nothing; with `settle` the rate falls to 0."""
    value = start.detach().clone().requires_grad_()
    adam = torch.optim.Adam([value], rate, (0.5 if settle else 0.9, 0.999), epsilon)
    with torch.enable_grad():
        for done in range(iterations):
            adam.param_groups[0]["lr"] = rate * (1 - settle * done / iterations)
            if (error := loss(value)) is None:
                break
            (value.grad,) = torch.autograd.grad(error, value)
            adam.step()
    return value.detach()


def pulled(improve: Callable[[Tensor, float], Tensor], below: float = 1.0) -> Correction:
    """At times up to `below`, step towards `improve`(x − t·v, t) instead of the clean estimate x − t·v itself."""

    def correction(x: Tensor, velocity: Tensor, t: float) -> Tensor:
        return (x - improve(x - t * velocity, t)) / t if t <= below else velocity

    return correction
