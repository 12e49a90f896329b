"""One picture to a scene of a×b windows: Extend3D (arXiv 2603.29387)."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from slatworks.errors import SlatworksError
from slatworks.flow.corrections import descend, pulled
from slatworks.flow.guidance import in_turn
from slatworks.flow.sampler import sample
from slatworks.flow.schedule import add_noise
from slatworks.flow.windows import Windows, mixed
from slatworks.geometry.asset import Asset
from slatworks.geometry.camera import Camera
from slatworks.geometry.subject import cut_out, fitted, resized
from slatworks.geometry.survey import Survey, survey
from slatworks.models.base import Condition
from slatworks.progress import ProgressCallback
from slatworks.tasks.conditions import window_conditions
from slatworks.tasks.inputs import ModelLike, PictureLike, as_model, as_picture
from slatworks.tasks.job import CHANNELS, Job, require_voxels
from slatworks.tasks.losses import PictureFit, point_loss
from slatworks.tasks.presets import Preset
from slatworks.tasks.viewing import DepthLike, Intrinsics, depth_map, given_camera, given_depth

MAX_WINDOWS = 20  # along each side
PIXELS_PER_VOXEL = 4.5  # of the depth map, across the scene


@torch.no_grad()
def scene(
    picture: PictureLike,
    *,
    model: ModelLike = None,
    size: tuple[int, int] | None = None,
    depth: DepthLike | None = None,
    depth_scale: float = 1.0,
    intrinsics: Intrinsics | None = None,
    fov: float | None = None,
    orthographic: bool | None = None,
    preset: str | Preset = "fast",
    seed: int = 0,
    progress: ProgressCallback | None = None,
) -> Asset:
    """The scene that `picture` shows, with its ground level at y = 0 and its hidden sides made up.

    `size` counts windows, east by north; by default about four are chosen to suit the footprint. `depth` is z-depth,
    which times `depth_scale` is in world units; 0 means unknown. The camera is `intrinsics` (fx, fy, cx, cy in the
    picture's pixels), a horizontal `fov` in degrees, or `orthographic`. The model estimates whatever is not given.
    """
    if size is not None and (len(size) != 2 or not all(1 <= windows <= MAX_WINDOWS for windows in size)):
        raise SlatworksError(f"--size counts windows east by north, from 1x1 to {MAX_WINDOWS}x{MAX_WINDOWS}.")
    pixels = as_picture(picture)
    shape = pixels.shape[1], pixels.shape[0]
    camera = given_camera(shape, intrinsics, fov, orthographic)
    depths = None if depth is None else given_depth(depth, depth_scale, shape)
    job = Job(as_model(model), preset, seed, progress)
    return lift(job, pixels, size and (size[0], size[1]), depths, camera, orthographic)


def lift(
    job: Job,
    picture: Tensor,
    size: tuple[int, int] | None,
    depth: Tensor | None = None,
    camera: Camera | None = None,
    orthographic: bool | None = None,
    others: Sequence[Condition] = (),
) -> Asset:
    """The scene of `picture`. Steps follow its own crops and the `others` in turn."""
    model, shape = job.model, (picture.shape[1], picture.shape[0])
    with job.tracker.stage("geometry"):
        area = max(4, math.prod(size or (2, 2))) * (PIXELS_PER_VOXEL * model.resolution) ** 2
        longest = min(round((area * max(shape) / min(shape)) ** 0.5), 4096)
        working = resized(picture, fitted(shape, longest))
        working = cut_out(working) if depth is None else working
        view = depth_map(model, working, depth, camera, orthographic)
        site = survey(view, size, model.resolution, model.ground)

    windows = job.windows(site.shape)
    crops, whole = window_conditions(job, windows, picture, site)
    turns = [crops, *([other] * len(crops) for other in others)]
    voxels = require_voxels(_structure(job, site, windows, turns, whole).nonzero())
    latents = _appearance(job, windows, turns, voxels, PictureFit(job, site, working, voxels))
    asset = job.asset(voxels, latents, site.size, site.frame, task="scene", ground=site.ground)
    return replace(asset, picture=picture, camera=site.camera.resized(shape))


def _structure(job: Job, site: Survey, windows: Windows, turns: list[list[Condition]], whole: Condition) -> Tensor:
    """Under-noised SDEdit: told of more noise than was added, the flow takes holes for noise and fills them."""
    model, preset, sampling = job.model, job.preset, job.sampling("structure", "picture")
    times, loss = sampling.times(preset.t_start), point_loss(model, site.points)
    # Adam's step is on the velocity, so on the clean estimate it is t times as large.
    correction = pulled(lambda clean, t: descend(loss, clean, preset.point_iterations, preset.point_rate * t))
    with job.tracker.stage("structure", preset.rounds * (len(times) - 1)) as tick:
        field = in_turn([job.structure_field(windows, conditions, sampling) for conditions in turns])
        if preset.dilated and site.size != (1, 1):
            field = mixed(field, job.dilated_field(site.size, whole, sampling))
        occupancy = site.extruded() if preset.solid else site.seen
        for _ in range(preset.rounds):
            guess = model.encode_structure(occupancy.to(model.device))
            start = add_noise(guess, job.noise(*guess.shape), preset.t_noise)
            occupancy = job.occupancy(sample(field, start, times, correction, tick))
            if preset.solid:
                occupancy = site.settled(occupancy)
    return occupancy


def _appearance(job: Job, windows: Windows, turns: list[list[Condition]], voxels: Tensor, fit: PictureFit) -> Tensor:
    preset, sampling = job.preset, job.sampling("appearance", "picture")
    x, times = job.noise(len(voxels), CHANNELS), sampling.times(preset.t_sketch)
    correction = pulled(lambda clean, t: fit(clean, preset.render_rate * t), preset.render_below)
    with job.tracker.stage("appearance", preset.sketch_steps + len(times) - 1) as tick:
        field = in_turn([job.appearance_field(windows, voxels, conditions, sampling) for conditions in turns])
        if preset.sketch_steps:  # colours are settled in the first steps, before any correction can reach them
            sketch = sample(field, x, replace(sampling, steps=preset.sketch_steps).times(), tick=tick)
            x = add_noise(fit.painted(sketch), job.noise(*x.shape), preset.t_sketch)
        return job.latents(sample(field, x, times, correction, tick), "picture")
