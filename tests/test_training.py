"""The generator and the training command."""

import sys
from random import Random

import numpy as np
import pytest
import torch
import trimesh

import slatworks
from slatworks.geometry.voxels import enclosed, to_dense
from training import __main__ as command
from training import objectives, shards
from training.loop import train
from training.towns.captions import caption
from training.towns.pieces import half_spaces, triangulate
from training.towns.town import Plan, make_town
from training.towns.voxelise import voxelise


@pytest.mark.parametrize("seed", range(6))
def test_a_town_is_closed_pieces_that_its_seed_fixes(seed):
    plan = Plan(30, 1.1, ["square", "round", "tiles"][seed % 3], landmark=True, tidy=seed > 2)
    town, again = make_town(Random(seed), plan), make_town(Random(seed), plan)
    assert town.pieces == again.pieces
    assert any(name in caption(Random(seed), town) for name in town.landmark.kind.names)
    for piece in town.pieces[::7]:
        vertices, faces, _ = triangulate([piece])
        normals, offsets, _ = half_spaces(piece)
        assert trimesh.Trimesh(vertices, faces, process=False).is_volume
        assert np.abs(vertices @ normals.T - offsets).min(1).max() < 0.2  # every corner lies on the half-spaces' hull

    solid, voxels, latents = voxelise(Random(seed), town, (0, 0))
    assert torch.equal(enclosed(to_dense(voxels, solid.shape)), solid) and latents.abs().max() <= 1


def test_training_that_is_stopped_ends_where_an_unbroken_run_does(tmp_path, monkeypatch):
    def run(folder, stop=None):
        folder.mkdir(exist_ok=True)
        torch.manual_seed(0)
        network, steps = torch.nn.Linear(32, 32), iter(range(99))

        def loss(rng):
            if next(steps) == stop:
                raise KeyboardInterrupt
            return {"error": (network(torch.randn(8, 32)).float() - 1).square().mean()}

        train("net", network, loss, 8, folder)
        return network.weight

    monkeypatch.setattr("training.loop.SAVE_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "broken", stop=5)
    assert torch.equal(run(tmp_path / "broken", stop=3), run(tmp_path / "whole"))


def test_the_command_makes_a_model_that_loads(tmp_path, monkeypatch):
    for module in (shards, objectives):
        monkeypatch.setattr(module, "SHARD_SIZE", 3)
    monkeypatch.setattr(sys, "argv", ["training", "--folder", str(tmp_path), "--scale", "0.0001", "--device", "cpu"])
    command.main()
    model = slatworks.load_model(tmp_path / "mini", "cpu")
    flow = model.structure_flow([model.encode_text("a house")])
    assert all(velocity.isfinite().all() for velocity in flow(torch.randn(1, 8, 16, 16, 16), 0.5, True))
