"""Time and noise in rectified flow. t = 1 is noise and t = 0 is data."""

from dataclasses import dataclass

from torch import Tensor

SIGMA_MIN = 1e-5


@dataclass(frozen=True)
class Sampling:
    """How one stage of one checkpoint is sampled."""

    steps: int
    strength: float  # w in v = (1 + w)·v_cond − w·v_neg
    interval: tuple[float, float]  # guidance applies to these times, ends included
    rescale: float  # r in t = r·u / (1 + (r − 1)·u)

    def times(self, start: float = 1.0) -> list[float]:
        """Times from exactly `start` down to 0, as densely as `steps` steps from 1."""
        r = self.rescale
        first = start / (r - (r - 1) * start)
        steps = max(1, round(self.steps * first))
        evenly = [first * (steps - i) / steps for i in range(1, steps + 1)]
        return [start] + [r * u / (1 + (r - 1) * u) for u in evenly]


def sigma(t: float) -> float:
    return SIGMA_MIN + (1 - SIGMA_MIN) * t


def add_noise(clean: Tensor, noise: Tensor, t: float) -> Tensor:
    return (1 - t) * clean + sigma(t) * noise


def clean_estimate(x: Tensor, velocity: Tensor, t: float) -> Tensor:
    return (1 - SIGMA_MIN) * x - sigma(t) * velocity
