"""Sampling, conditioning and whole generations against upstream TRELLIS's outputs."""

import math

import numpy as np
import pytest
import torch
from goldens import CPU, GOLDEN, LOOSE, assert_matches, assert_splats_match, network, samples, settings, tensors
from PIL import Image

from slatworks.flow.guidance import averaged, guided, in_turn
from slatworks.flow.sampler import sample
from slatworks.flow.schedule import SIGMA_MIN, Sampling, clean_estimate
from slatworks.geometry.camera import Camera
from slatworks.geometry.frame import GRID_TO_WORLD
from slatworks.geometry.picture import frame_object
from slatworks.geometry.splats import Splats
from slatworks.models.base import Condition
from slatworks.models.encoders import PictureEncoder
from slatworks.models.trellis import Trellis, project_features
from slatworks.nets.trellis.flows import VoxelLayout
from slatworks.surface.flexicubes import extract


@pytest.mark.parametrize("run", ["dense", "sparse", "stochastic", "multidiffusion"])
def test_sampler(run):
    config = settings("sampler")
    assert config["args"]["sigma_min"] == SIGMA_MIN
    io = {name.partition(".")[2]: value for name, value in tensors("sampler").items() if name.startswith(f"{run}.")}
    flow, params = network(config["runs"][run]["model"]), config["runs"][run]["params"]
    sampling = Sampling(params["steps"], params["cfg_strength"], tuple(params["cfg_interval"]), params["rescale_t"])
    count = len(samples(io["coords"])) if "coords" in io else len(io["noise"])
    layout = [VoxelLayout.of(io["coords"], count)] if "coords" in io else []
    forwards, guided_times, states, estimates = [], set(), [], []

    def field_of(tokens):
        branches = [[flow.context(tokens)] * count, [flow.context(io["neg_cond"][0])] * count]

        def both_branches(x, t, both):
            forwards.append(t)
            guided_times.update([t] if both else [])
            velocities = flow(x, t, branches[: 1 + both], *layout)
            return velocities[0], velocities[1] if both else None

        return guided(both_branches, sampling)

    def record(x, velocity, t):
        states.append(x)
        estimates.append(clean_estimate(x, velocity, t))
        return velocity

    fields = [field_of(tokens) for tokens in io["cond"]]
    last = sample((averaged if run == "multidiffusion" else in_turn)(fields), io["noise"], sampling.times(), record)
    assert_matches(torch.stack([*states[1:], last]), io["x"], LOOSE)
    if "x0" in io:
        assert_matches(torch.stack(estimates), io["x0"], LOOSE)
    # Upstream makes one more forward, the negative one, at each guided time.
    assert_matches(1000 * torch.tensor(sorted([*forwards, *guided_times], reverse=True)), io["model_t"], LOOSE)


@pytest.mark.parametrize(("name", "kind"), [("image", "picture"), ("text", "text")])
@pytest.mark.parametrize("opened", ["image", "text"])  # either pipeline finds the other
def test_pipeline(name, kind, opened, monkeypatch):
    io = tensors(f"pipeline_{name}")
    model = Trellis(str(GOLDEN / "hub" / "tiny" / f"TRELLIS-{opened}-tiny"), CPU, dtype=torch.float32)
    if "neg_cond" in io:
        monkeypatch.setattr(model, "encode_text", {"": Condition("text", io["neg_cond"][0])}.get)
    conditions = [Condition(kind, io["cond"][0])] * len(io["ss_noise"])

    def generate(stage, flow, noise):
        sampling = model.sampling(stage, kind)
        return sample(guided(flow, sampling), noise, sampling.times())

    structure = generate("structure", model.structure_flow(conditions), io["ss_noise"])
    assert_matches(structure, io["ss_sample"], LOOSE)
    logits = torch.stack([model.decode_structure(latent) for latent in structure])
    assert_matches(logits[:, None], io["logits"], LOOSE)
    coords = (logits > 0).nonzero()
    assert_matches(coords, io["coords"])

    normalised = generate("appearance", model.appearance_flow(coords, conditions), io["slat_noise"])
    assert_matches(normalised, io["slat_sample"], LOOSE)
    mean, deviation = model.normalisation(kind)
    latents = normalised * deviation + mean
    assert_matches(latents, io["slat"], LOOSE)

    windows = [(coords[rows, 1:], latents[rows]) for rows in samples(coords)]
    splats = Splats.join([model.splat_decoder(voxels)(values) for voxels, values in windows])
    assert_splats_match(splats, io, model.resolution, LOOSE)
    for window, counts in zip(windows, io["mesh_counts"].tolist(), strict=True):
        surface = extract(*model.decode_cubes(*window), model.cubes_per_voxel * model.resolution)
        assert [len(surface.vertices), len(surface.faces)] == pytest.approx(counts, rel=0.01)


def read(name, mode):
    return torch.from_numpy(np.array(Image.open(GOLDEN / "image" / name).convert(mode)))


def test_image_preprocessing():
    golden = read("preprocessed.png", "RGB").permute(2, 0, 1)
    levels = (255 * frame_object(read("input.png", "RGBA"), golden.shape[1])).round()
    assert (levels - golden).abs().max() <= 1  # Pillow's versions round differently


def test_image_condition():
    encoder = PictureEncoder(str(GOLDEN / "image" / "dinov2"), CPU, torch.float32)
    picture = read("preprocessed.png", "RGB").permute(2, 0, 1) / 255
    assert_matches(encoder.tokens(picture[None]), tensors("pipeline_image")["cond"], LOOSE)


def test_projection():
    io, resolution = tensors("projection"), 64
    cameras = []
    for (yaw, pitch), extrinsics, intrinsics, uv in zip(
        *(io[name] for name in ("yaw_pitch", "extrinsics", "intrinsics", "uv")), strict=True
    ):
        # Upstream's yaw starts from the north and runs clockwise; ours starts from the south and runs the other way.
        camera = Camera.from_fov(40, (1, 1)).looking_at(torch.zeros(3), 180 - math.degrees(yaw), math.degrees(pitch), 2)
        pose = camera.world_to_camera @ torch.block_diag(GRID_TO_WORLD, torch.ones(1, 1))
        assert_matches(pose, extrinsics)
        assert_matches(torch.tensor(camera.intrinsics), intrinsics[[0, 1, 0, 1], [0, 1, 2, 2]])
        pose[:3, 3] = resolution * (pose[:3, 3] - pose[:3, :3].sum(1) / 2)  # from the unit cube to grid space
        cameras.append(Camera(camera.intrinsics, camera.size, world_to_camera=pose))
        assert_matches(cameras[-1].project(io["voxels"] + 0.5)[0], uv)
    assert_matches(project_features(io["voxels"], io["tokens"], cameras), io["features"])
