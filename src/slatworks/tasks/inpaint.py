"""Regenerate a region of an asset: InpaintSLat (arXiv 2605.00664), on the windows around the region."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from slatworks.errors import SlatworksError
from slatworks.flow.corrections import pinned
from slatworks.flow.sampler import Field, sample
from slatworks.flow.schedule import Sampling
from slatworks.flow.search import Generate, direct_search, newton_search, spectral_search
from slatworks.geometry.asset import Asset
from slatworks.geometry.region import Box
from slatworks.geometry.voxels import attached, enclosed, grow, surface, to_dense
from slatworks.models.base import Condition, Stage
from slatworks.progress import ProgressCallback
from slatworks.tasks.conditions import conditions_of
from slatworks.tasks.inputs import AssetLike, ModelLike, PictureLike, as_asset, as_model, as_picture
from slatworks.tasks.job import CHANNELS, Job, require_voxels
from slatworks.tasks.presets import Preset


@dataclass(frozen=True)
class _Patch:
    """The part of the grid that the flows see. It may reach past the grid's edge."""

    origin: Tensor  # [3]
    shape: tuple[int, int, int]

    def holds(self, voxels: Tensor) -> Tensor:
        return ((voxels >= self.origin) & (voxels < self.origin + torch.tensor(self.shape))).all(1)

    def dense(self, voxels: Tensor) -> Tensor:
        return to_dense(voxels[self.holds(voxels)] - self.origin, self.shape)


@torch.no_grad()
def inpaint(
    asset: AssetLike,
    box: Box | Sequence[float],
    *,
    prompt: str | None = None,
    picture: PictureLike | None = None,
    model: ModelLike = None,
    preset: str | Preset = "fast",
    seed: int = 0,
    progress: ProgressCallback | None = None,
) -> Asset:
    """A copy of `asset` with the inside of `box` made anew from `prompt` or `picture`.

    `box` is x0, y0, z0, x1, y1, z1 in the asset's world. With the default preset, every voxel outside it comes back
    with its latent unchanged.
    """
    asset = as_asset(asset)
    if not isinstance(box, Box) and len(box) != 6:
        raise SlatworksError(f"A box needs six numbers, x0,y0,z0,x1,y1,z1, not {len(box)}.")
    box = box if isinstance(box, Box) else Box(*map(float, box))
    edited = _region(asset, box)
    pictures = [] if picture is None else [as_picture(picture)]
    job = Job(as_model(model, asset), preset, seed, progress)
    (condition,) = conditions_of(job, prompt, pictures)

    patch = _patch_around(edited, asset, job)
    old, region = patch.dense(asset.voxels), patch.dense(edited)
    ground = asset.settings.get("ground")
    floor = 0 if ground is None else int(asset.voxels[patch.holds(asset.voxels), 2].min())
    solid = enclosed(old, floor)
    base = solid & (
        torch.arange(asset.resolution) <= (-1 if ground is None else ground)
    )  # an object model drops floors
    new = _structure(job, old, region & ~base, condition)
    if job.preset.exact:
        changed, new = region, _grafted(solid, old, new, region, base, floor)
    else:  # all but a rim, where the decoder would take the rest of a scene for air
        changed, rim = region.clone(), slice(None) if asset.size == (1, 1) else slice(job.cell, -job.cell)
        changed[rim, rim] = True
    new = torch.where(changed, new, old)
    voxels = new.nonzero()
    voxels = voxels[_Patch(-patch.origin, asset.shape).holds(voxels)]

    inside = patch.holds(asset.voxels)
    if inside.all():
        require_voxels(voxels)
    kept = (old & ~region)[voxels.unbind(1)]
    rows = (old.flatten().cumsum(0) - 1).view(old.shape)[voxels.unbind(1)]  # voxels are sorted, as `nonzero` lists them
    source = asset.latents[inside][rows]
    latents = _appearance(job, patch, voxels, source, kept[:, None], condition)
    latents = torch.where(changed[voxels.unbind(1)][:, None], latents, source)

    voxels = torch.cat([asset.voxels[~inside], voxels + patch.origin])
    latents = torch.cat([asset.latents[~inside], latents])
    order = (voxels @ torch.tensor([asset.shape[1] * asset.resolution, asset.resolution, 1])).argsort()
    earlier = {key: value for key, value in asset.settings.items() if key != "earlier"}
    settings = {"task": "inpaint", "box": list(astuple(box)), "prompt": prompt, "ground": ground}
    history = [*asset.settings.get("earlier", []), earlier]
    result = job.asset(voxels[order], latents[order], asset.size, asset.frame, **settings, earlier=history)
    return replace(result, picture=asset.picture, camera=asset.camera)


def _region(asset: Asset, box: Box) -> Tensor:
    """The voxels [M, 3] in the box, which must hold or touch some of the asset."""
    region = box.voxels(asset.frame, asset.shape)
    if not grow(region)[asset.voxels.unbind(1)].any():
        low, high = asset.frame.to_world(torch.cat([asset.voxels, asset.voxels + 1]).float()).aminmax(dim=0)
        bounds = ",".join(f"{value:.4g}" for value in torch.cat([low, high]).tolist())
        raise SlatworksError(
            f"The box misses the asset. Give one that meets its surface and is at least {asset.frame.voxel_size:.3g} "
            f"wide; the whole asset is --box={bounds} (Y is up)."
        )
    return region.nonzero()


def _patch_around(edited: Tensor, asset: Asset, job: Job) -> _Patch:
    """One window centred on the region, or as many as the region and a rim of context need."""
    side, cell, grid = asset.resolution, job.cell, torch.tensor(asset.shape)
    low, high = edited.amin(0), edited.amax(0) + 1
    extent = ((high - low + side // 4 + cell - 1) // cell * cell).clamp(min=side).minimum(grid)
    origin = (low + high - extent) // 2
    if asset.size == (1, 1) and not job.preset.recentre:  # an object is centred in its own window already
        origin = torch.zeros_like(origin)
    return _Patch(origin * torch.tensor([1, 1, 0]), (int(extent[0]), int(extent[1]), side))


def _grafted(before: Tensor, old: Tensor, new: Tensor, region: Tensor, base: Tensor, floor: int) -> Tensor:
    """The surface of the solid `before` with `new` in the region, closed wherever the region's boundary cuts either."""
    caps = grow(before & ~old & ~region)  # inside the region, since nothing may be added outside it
    solid = torch.where(region, enclosed(new | base, floor) | caps, before)
    if (anchors := base | (before & ~region)).any():
        solid = attached(solid, anchors)
    skin = surface(solid, floor)
    if not base.any():  # an object has an underside
        skin[..., 0] |= (new & solid)[..., 0]
    return skin


def _edit_sampling(job: Job, stage: Stage, condition: Condition) -> Sampling:
    strength = job.preset.edit_strengths[stage == "appearance"]
    return replace(job.model.sampling(stage, condition.kind), steps=job.preset.edit_steps, strength=strength)


def _searched_run(
    job: Job,
    stage: Stage,
    field: Field,
    sampling: Sampling,
    target: Tensor,
    kept: Tensor,
    adam_search: Callable[[Generate, Tensor, Tensor, Tensor, int], Tensor],
) -> Tensor:
    """Search for noise that reproduces `target` where it is kept, and sample from it."""
    preset = job.preset
    iterations = preset.structure_iterations if stage == "structure" else preset.appearance_iterations
    iterations *= bool(kept.any())
    search = newton_search if preset.search == "newton" else adam_search
    trial = replace(sampling, steps=preset.search_steps).times()
    pin = pinned(target, kept, preset.pin_below if stage == "structure" else 1)
    with job.tracker.stage(stage, iterations * preset.search_steps + sampling.steps) as tick:
        noise = search(lambda x: sample(field, x, trial, tick=tick), job.noise(*target.shape), target, kept, iterations)
        return sample(field, noise, sampling.times(), pin if preset.exact else None, tick)


def _structure(job: Job, old: Tensor, region: Tensor, condition: Condition) -> Tensor:
    model, sampling, windows = job.model, _edit_sampling(job, "structure", condition), job.windows(old.shape)
    field = job.structure_field(windows, [condition] * len(windows.origins), sampling)
    target = model.encode_structure(old.to(model.device))
    kept = (F.avg_pool3d(region[None].float(), job.cell) < 0.5).to(model.device)

    def adam_search(generate: Generate, noise: Tensor, target: Tensor, kept: Tensor, iterations: int) -> Tensor:
        wanted = job.occupancy(kept * target)

        def overlap(result: Tensor) -> float:
            got = job.occupancy(kept * result)
            return float((got & wanted).sum() / (got | wanted).sum().clamp(min=1))

        return spectral_search(generate, noise, target, kept, iterations, overlap)

    return job.occupancy(_searched_run(job, "structure", field, sampling, target, kept, adam_search))


def _appearance(job: Job, patch: _Patch, voxels: Tensor, source: Tensor, kept: Tensor, condition: Condition) -> Tensor:
    if not len(voxels):
        return torch.zeros(0, CHANNELS)
    model, sampling, windows = job.model, _edit_sampling(job, "appearance", condition), job.windows(patch.shape)
    field = job.appearance_field(windows, voxels, [condition] * len(windows.origins), sampling)
    mean, deviation = model.normalisation(condition.kind)
    target = (source.to(model.device) - mean) / deviation
    result = _searched_run(job, "appearance", field, sampling, target, kept.to(model.device), direct_search)
    return job.latents(result, condition.kind)
