"""What all generating tasks share: a model, a preset, seeded noise, and the two stages' fields."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor

from slatworks.errors import SlatworksError
from slatworks.flow.guidance import guided
from slatworks.flow.sampler import Field
from slatworks.flow.schedule import Sampling
from slatworks.flow.windows import Windows, dilated, over_grid, over_voxels
from slatworks.geometry.asset import Asset
from slatworks.geometry.frame import Frame
from slatworks.models.base import Condition, Kind, Model, Stage
from slatworks.progress import ProgressCallback, Tracker
from slatworks.tasks.presets import Preset, choose_preset

CHANNELS = 8


class Job:
    def __init__(self, model: Model, preset: str | Preset, seed: int, progress: ProgressCallback | None) -> None:
        if not 0 <= seed < 2**32:
            raise SlatworksError(f"The seed must be from 0 to {2**32 - 1}, not {seed}.")
        self.model, self.preset, self.seed = model, choose_preset(preset, model), seed
        self.tracker = Tracker(progress)
        self.cell = model.resolution // model.latent_resolution  # voxels along a structure cell's side
        self._generator = torch.Generator().manual_seed(seed)  # on the CPU, so that every device draws the same
        self._calls_before = model.calls.copy()

    def noise(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator).to(self.model.device)

    def sampling(self, stage: Stage, kind: Kind) -> Sampling:
        own = self.model.sampling(stage, kind)
        return replace(own, steps=self.preset.steps or own.steps)

    def windows(self, extent: Sequence[int]) -> Windows:
        """Over a grid of this extent in voxels, each starting at a whole structure cell."""
        division = min(self.preset.division, self.model.latent_resolution)
        return Windows.over(extent, self.model.resolution, division, self.preset.tapered)

    def structure_field(self, windows: Windows, conditions: Sequence[Condition], sampling: Sampling) -> Field:
        """Over a latent [8, x, y, z], with a condition for each window."""

        def field_of(members: Sequence[int]) -> Field:
            return guided(self.model.structure_flow([conditions[i] for i in members]), sampling)

        return over_grid(windows.coarser(self.cell), field_of, self.model.window_batch)

    def dilated_field(self, size: tuple[int, int], whole: Condition, sampling: Sampling) -> Field:
        def field_of(count: int) -> Field:
            return guided(self.model.structure_flow([whole] * count), sampling)

        return dilated(size, field_of, self.model.window_batch, self._generator)

    def appearance_field(
        self, windows: Windows, voxels: Tensor, conditions: Sequence[Condition], sampling: Sampling
    ) -> Field:
        """Over normalised latents [N, 8] at `voxels`."""

        most = max(map(len, windows.members(voxels)))
        if most > self.model.max_voxels:
            message = "A window holds %d voxels, and the model was trained on up to %d: its colours may suffer."
            logging.getLogger("slatworks").warning(message, most, self.model.max_voxels)

        def field_of(members: Sequence[int], coords: Tensor) -> Field:
            return guided(self.model.appearance_flow(coords, [conditions[i] for i in members]), sampling)

        return over_voxels(windows, voxels.to(self.model.device), field_of, self.model.window_batch)

    def occupancy(self, latent: Tensor) -> Tensor:
        """The surface voxels [X, Y, Z] of a structure latent, on the CPU."""
        return (self.model.decode_structure(_finite(latent)) > 0).cpu()

    def latents(self, sample: Tensor, kind: Kind) -> Tensor:
        """What the decoders take, on the CPU, from what the appearance flow gave."""
        mean, deviation = self.model.normalisation(kind)
        return _finite(sample * deviation + mean).cpu()

    def asset(self, voxels: Tensor, latents: Tensor, size: tuple[int, int], frame: Frame, **settings: Any) -> Asset:
        model = self.model
        common = {"model": model.name, "device": model.device.type, "window_batch": model.window_batch}
        preset = {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self.preset).items()}
        return Asset(
            voxels,
            latents,
            size,
            model.resolution,
            frame,
            model.latent_space,
            model.name,
            settings={**settings, **common, "seed": self.seed, "preset": preset},
            report={"seconds": self.tracker.seconds, "calls": dict(model.calls - self._calls_before)},
        )


def require_voxels(voxels: Tensor) -> Tensor:
    if not len(voxels):
        raise SlatworksError("The generated structure is empty. Try another --seed, prompt or picture.")
    return voxels


def _finite(latent: Tensor) -> Tensor:
    if not latent.isfinite().all():
        raise SlatworksError("The model gave values that are not finite. Try --device cpu, or check its weights.")
    return latent
