"""Every command through the tiny TRELLIS-format pipelines. Their weights are random, so shapes mean nothing."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

import slatworks
from slatworks.cli import main
from slatworks.tasks.presets import PRESETS

BRIEF = {"steps": 3, "rounds": 2, "render_size": 32, "render_iterations": 1, "point_iterations": 1}
BRIEF |= {"edit_steps": 2, "search_steps": 2, "structure_iterations": 2}


@pytest.fixture(scope="module")
def model(tiny_trellis):
    return slatworks.load_model(tiny_trellis, "cpu")


@pytest.fixture(scope="module")
def picture(tmp_path_factory):
    path = tmp_path_factory.mktemp("pictures") / "noise.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (6, 8, 3), np.uint8)).resize((64, 48)).save(path)
    return path


def run(*words):
    assert main([str(word) for word in words]) == 0


def test_a_scene_from_a_picture_takes_a_text_edit(tiny_trellis, picture, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(PRESETS, "fast", replace(PRESETS["fast"], **BRIEF))
    run("scene", picture, "--model", tiny_trellis, "--size", "2x1", "-o", "a.slat", "-o", "a.ply", "--report", "r.json")
    report, town = json.loads((tmp_path / "r.json").read_text()), slatworks.load("a.slat")
    assert {"structure", "appearance"} <= report["seconds"].keys() and report["calls"]["geometry"] == 1
    assert town.size == (2, 1) and town.camera.size == (64, 48)

    middle = town.frame.to_world(town.voxels[len(town.voxels) // 2] + 0.5)
    corners = torch.cat([middle - 2.2 * town.frame.voxel_size, middle + 2.2 * town.frame.voxel_size]).tolist()
    run("inpaint", "a.slat", f"--box={','.join(map(str, corners))}", "--prompt", "a tower", "-o", "b.slat")
    edited, region = slatworks.load("b.slat"), slatworks.Box(*corners).voxels(town.frame, town.shape)
    before, after = (~region[asset.voxels.unbind(1)] for asset in (town, edited))
    assert torch.equal(town.voxels[before], edited.voxels[after])
    assert torch.equal(town.latents[before], edited.latents[after])
    assert not torch.equal(town.latents[~before], edited.latents[~after])

    run("export", "b.slat", "-o", "b.glb")
    assert len(trimesh.load_mesh("b.glb").faces) > 0
    run("render", "b.slat", "--view", "input", "-o", "b.png")
    assert Image.open("b.png").size == (64, 48) and np.asarray(Image.open("b.png"))[..., 3].any()
    capsys.readouterr()
    run("info", "b.slat", "--json")
    assert json.loads(capsys.readouterr().out)["voxels"] == len(edited.voxels)


@pytest.mark.parametrize("source", ["text", "picture", "pictures"])
def test_generate_runs_from_each_source(tiny_trellis, picture, tmp_path, source):
    words = {"text": ["--prompt", "a chair"], "picture": [picture], "pictures": [picture, picture]}[source]
    run("generate", *words, "--model", tiny_trellis, "-o", tmp_path / "a.slat")
    asset = slatworks.load(tmp_path / "a.slat")
    assert asset.size == (1, 1) and asset.frame.to_world(asset.voxels + 0.5).abs().max() < 0.5


def test_the_paper_preset_runs_every_window_and_dilated_view(model, picture):
    preset = replace(PRESETS["paper"], **BRIEF, appearance_iterations=2)
    depth = np.linspace(9, 5, 48)[:, None].repeat(64, 1)
    town = slatworks.scene(picture, model=model, size=(1, 2), depth=depth, fov=50, preset=preset)
    assert "geometry" not in town.report["calls"]
    steps = len(replace(model.sampling("structure", "picture"), steps=3).times(0.8)) - 1
    assert town.report["calls"]["structure_flow"] >= 2 * steps * (5 + 2)

    low, high = town.frame.to_world(town.voxels + 0.5).aminmax(dim=0)
    edited = slatworks.inpaint(town, [*low, *(low + high) / 2], picture=picture, model=model, preset=preset)
    assert edited.report["calls"]["structure_flow"] >= 6 and edited.report["calls"]["appearance_flow"] >= 6


def test_an_empty_structure_is_an_error_that_leaves_files_alone(tiny_trellis, model, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(type(model), "decode_structure", lambda self, latent: -torch.ones(16, 16, 16))
    (tmp_path / "a.slat").write_text("earlier work")
    assert main(["generate", "--prompt", "air", "--model", str(tiny_trellis), "-o", str(tmp_path / "a.slat")]) == 1
    assert "structure is empty" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier work"]
