"""The shipped model, on the example picture and on generated towns that it was not trained on."""

from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from scipy.spatial import KDTree

import slatworks
from slatworks import SlatworksError
from slatworks.cli import main
from slatworks.formats.picture import read_picture
from slatworks.geometry.subject import resized
from slatworks.geometry.voxels import attached, enclosed, surface, to_dense
from slatworks.rendering.ssim import psnr
from slatworks.tasks.decode import decode_mesh, decode_splats
from slatworks.tasks.presets import choose_preset
from training.towns.town import Plan, make_town
from training.towns.voxelise import voxelise

EXAMPLE = Path(__file__).parents[1] / "examples" / "town.png"
BOX = (-14, 0, 2, -2, 32, 14)


@pytest.fixture(scope="module")
def mini():
    return slatworks.load_model("mini", "cpu")


@pytest.fixture(scope="module")
def town(mini):
    return slatworks.scene(EXAMPLE, model=mini)


def inside(asset, box):
    return slatworks.Box(*box).voxels(asset.frame, asset.shape)[asset.voxels.unbind(1)]


def test_the_scene_looks_like_its_picture(town, mini):
    render = slatworks.render(town, view="input", width=256, model=mini) / 255
    picture = resized(read_picture(EXAMPLE), (256, len(render))) / 255
    subject, covered = picture[..., 3] > 0.5, render[..., 3] > 0.5
    assert town.camera.orthographic and town.size == (2, 2)
    assert covered[subject].float().mean() > 0.95 and covered[~subject].float().mean() < 0.05
    assert psnr(render[subject & covered][:, :3], picture[subject & covered][:, :3]) > 24


def test_buildings_stand_closed_on_level_ground(town):
    occupancy, heights = to_dense(town.voxels, town.shape), town.frame.to_world(town.voxels + 0.5)[:, 1]
    assert heights.mode().values == 0 and heights.max() > 12
    solid, ground = enclosed(occupancy), int(town.settings["ground"])
    assert solid[..., ground + 3 :].sum() > 2 * occupancy[..., ground + 3 :].sum()
    assert attached(solid, solid & (torch.arange(64) <= ground)).sum() > 0.995 * solid.sum()


@pytest.mark.parametrize("seed", [0, 1])
def test_an_edit_builds_a_tower_and_keeps_the_rest(town, mini, seed):
    edited = slatworks.inpaint(town, BOX, prompt="a tall tower", model=mini, seed=seed)
    before, after = inside(town, BOX), inside(edited, BOX)
    assert torch.equal(town.voxels[~before], edited.voxels[~after])
    assert torch.equal(town.latents[~before], edited.latents[~after])
    assert edited.frame.to_world(edited.voxels[after] + 0.5)[:, 1].max() > 16
    assert edited.report["calls"]["appearance_flow"] <= 24  # one window
    assert [step["task"] for step in edited.settings["earlier"]] == ["scene"]


@pytest.mark.parametrize("box", [BOX, (-40, 0, -40, -20, 9, 3), (-3, 4, -30, 3, 9, 30), (-99, -9, -99, 99, 99, 99)])
def test_an_edit_lets_no_air_into_what_it_keeps(town, mini, box):
    edited = slatworks.inpaint(town, box, prompt="a park", model=mini)
    outside = ~slatworks.Box(*box).voxels(town.frame, town.shape)
    before, after = (enclosed(to_dense(asset.voxels, asset.shape)) for asset in (town, edited))
    assert after[before & outside].all()
    assert after[..., int(town.settings["ground"])][before[..., int(town.settings["ground"])]].all()


def test_the_paper_preset_edits_an_object(mini):
    preset = replace(choose_preset("paper", mini), structure_iterations=8, appearance_iterations=1)
    block = slatworks.generate(prompt="a village", model=mini)
    kept, solids = ~slatworks.Box(0, -1, -1, 1, 1, 1).voxels(block.frame, block.shape), []
    for iterations in (0, 15):
        options = {"model": mini, "preset": replace(preset, structure_iterations=iterations, recentre=False), "seed": 1}
        edited = slatworks.inpaint(block, (0, -1, -1, 1, 1, 1), prompt="a village", **options)
        solids.append(enclosed(to_dense(edited.voxels, block.shape)) & kept)
    truth = enclosed(to_dense(block.voxels, block.shape)) & kept
    plain, searched = ((solid & truth).sum() / (solid | truth).sum() for solid in solids)
    assert searched > 0.75 and searched > plain + 0.15


def test_a_seed_gives_one_file(tmp_path):
    for name, seed in [("a", 3), ("b", 3), ("c", 4)]:
        arguments = ["generate", str(EXAMPLE), "--model", "mini", "--seed", str(seed)]
        assert main([*arguments, "-o", str(tmp_path / f"{name}.slat")]) == 0
    a, b, c = (path.read_bytes() for path in sorted(tmp_path.iterdir()))
    assert a == b != c
    asset = slatworks.load(tmp_path / "a.slat")
    assert asset.frame.voxel_size == 1 / 64
    covered = slatworks.render(asset, view="input", width=128)[..., 3] > 127
    subject = resized(read_picture(EXAMPLE), (128, len(covered)))[..., 3] > 127
    assert (covered & subject).sum() > 0.9 * (covered | subject).sum()


def test_the_encoding_keeps_shape_and_colour(town, mini):
    rng = Random("encoding")
    _, voxels, latents = voxelise(rng, make_town(rng, Plan(30, 1.3, "square", landmark=True)), (0, 0))
    asset = replace(town, voxels=voxels, latents=latents, size=(1, 1))
    mesh, splats = decode_mesh(asset, mini), decode_splats(asset, mini)
    assert torch.allclose(splats.colours[::4], (latents[:, :3] + 1) / 2, atol=1e-5)
    assert np.quantile(KDTree(mesh.vertices).query(splats.positions)[0], 0.95) < asset.frame.voxel_size
    assert trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).volume > 0


@pytest.mark.parametrize("prompt", ["a pink dragon", "sports shoes", "a portrait of a woman", "a wooden chair"])
def test_other_subjects_are_refused(mini, prompt):
    with pytest.raises(SlatworksError, match="--model trellis"):
        mini.encode_text(prompt)


@pytest.mark.parametrize("prompt", ["a tall tower", "Some little cottages!", "woodland", "a gothic basilica", "docks"])
def test_its_own_subjects_are_taken_in_other_words(mini, prompt):
    assert mini.encode_text(prompt).tokens.any()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["inpaint", "town.slat", "--box=100,0,100,110,9,110", "--prompt", "a tower"], "misses the asset"),
        (["inpaint", "town.slat", "--box=0,0,0,9,9,9"], "a prompt or a picture"),
        (["inpaint", "town.slat", "--box=0,0,0,9,9,9", "--prompt", " "], "prompt is empty"),
        (["inpaint", "clear.png", "--box=0,0,0,9,9,9", "--prompt", "a tower"], "clear.png"),
        (["scene", "town.slat"], "town.slat"),
        (["scene", "clear.png"], "No ground"),
        (["scene", "white.png"], "No ground"),
        (["scene", str(EXAMPLE), "--depth", "depth.npy"], "same view"),
        (["scene", str(EXAMPLE), "--size", "21x2"], "20x20"),
        (["scene", str(EXAMPLE), "--fov", "50", "--orthographic"], "only one"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_files_alone(town, tmp_path, monkeypatch, capsys, words, cause):
    monkeypatch.chdir(tmp_path)
    slatworks.export(town, "town.slat")
    Image.new("RGBA", (64, 64)).save("clear.png")
    Image.new("RGB", (64, 64), "white").save("white.png")
    np.save("depth.npy", np.ones((5, 50)))
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main([*words, "--model", "mini", "-o", "town.slat", "-o", "new.glb"]) == 1
    message = capsys.readouterr().err.partition("error: ")[2]
    assert cause in message and len(message.splitlines()) <= 2
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_an_edit_that_draws_what_was_there_changes_no_voxel_at_any_ground_height(town, mini, monkeypatch):
    monkeypatch.setattr("slatworks.tasks.inpaint._structure", lambda job, old, region, condition: old)
    lift = 16
    solid = enclosed(to_dense(town.voxels, town.shape))[..., : 64 - lift]
    voxels = surface(torch.nn.functional.pad(solid, (lift, 0)), lift).nonzero()
    raised = replace(
        town, voxels=voxels, latents=torch.zeros(len(voxels), 8), settings={"ground": town.settings["ground"] + lift}
    )
    assert torch.equal(
        slatworks.inpaint(raised, (-32, -9, 10, -10, 40, 32), prompt="a house", model=mini).voxels, voxels
    )


def test_the_paper_preset_holds_on_to_the_seen_points(mini):
    brief = {"division": 1, "rounds": 2, "steps": 8, "render_size": 64, "render_iterations": 1}
    town = slatworks.scene(EXAMPLE, model=mini, preset=replace(choose_preset("paper", mini), **brief))
    covered = slatworks.render(town, view="input", width=128, model=mini)[..., 3] > 127
    assert covered[resized(read_picture(EXAMPLE), (128, len(covered)))[..., 3] > 127].float().mean() > 0.85
