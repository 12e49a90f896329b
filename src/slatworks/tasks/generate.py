"""One object from pictures of it or from a prompt."""

from dataclasses import replace

import torch

from slatworks.flow.guidance import in_turn
from slatworks.flow.sampler import sample
from slatworks.geometry.asset import Asset
from slatworks.geometry.frame import Frame
from slatworks.progress import ProgressCallback
from slatworks.tasks.conditions import conditions_of
from slatworks.tasks.inputs import ModelLike, PictureLike, as_model, as_picture
from slatworks.tasks.job import CHANNELS, Job, require_voxels
from slatworks.tasks.presets import Preset
from slatworks.tasks.scene import lift


@torch.no_grad()
def generate(
    *pictures: PictureLike,
    prompt: str | None = None,
    model: ModelLike = None,
    preset: str | Preset = "fast",
    seed: int = 0,
    progress: ProgressCallback | None = None,
) -> Asset:
    """An object in the cube from −½ to ½. Several pictures are views of the same object, and guide steps in turn."""
    views = [as_picture(picture) for picture in pictures]
    job = Job(as_model(model), preset, seed, progress)
    conditions = conditions_of(job, prompt, views)
    side, kind = job.model.resolution, conditions[0].kind
    frame, windows = Frame((-0.5, -0.5, 0.5), 1 / side), job.windows((side, side))
    if views and job.preset.lift:
        return _moved(lift(job, views[0], (1, 1), others=conditions[1:]), frame)

    sampling = job.sampling("structure", kind)
    with job.tracker.stage("structure", sampling.steps) as tick:
        field = in_turn([job.structure_field(windows, [condition], sampling) for condition in conditions])
        latent = sample(field, job.noise(CHANNELS, *[job.model.latent_resolution] * 3), sampling.times(), tick=tick)
        voxels = require_voxels(job.occupancy(latent).nonzero())
    sampling = job.sampling("appearance", kind)
    with job.tracker.stage("appearance", sampling.steps) as tick:
        field = in_turn([job.appearance_field(windows, voxels, [condition], sampling) for condition in conditions])
        latents = job.latents(sample(field, job.noise(len(voxels), CHANNELS), sampling.times(), tick=tick), kind)
    return job.asset(voxels, latents, (1, 1), frame, task="generate", prompt=prompt)


def _moved(asset: Asset, frame: Frame) -> Asset:
    """The same asset and camera, with the grid in another frame."""
    camera, ratio = asset.camera, frame.voxel_size / asset.frame.voxel_size
    assert camera
    pose = camera.world_to_camera.clone()
    pose[:3, 3] = ratio * camera.to_camera(asset.frame.to_world(frame.to_grid(torch.zeros(3))))
    fx, fy, cx, cy = camera.intrinsics
    zoom = 1 / ratio if camera.orthographic else 1
    camera = replace(camera, intrinsics=(fx * zoom, fy * zoom, cx, cy), world_to_camera=pose)
    return replace(asset, frame=frame, camera=camera, settings={**asset.settings, "task": "generate"})
