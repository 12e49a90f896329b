"""Decoding whole assets, window by window."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from balls import BLUE, FRAME, RED, BallModel, balls, two_balls
from scipy.spatial.transform import Rotation

from slatworks import SlatworksError, load_model
from slatworks.tasks import decode
from slatworks.tasks.decode import SplatDecoder, decode_mesh, decode_splats

CROSSING = (16.0, 16.0, 8.0)  # where the four windows of a 2×2 asset meet


def closed(mesh):
    solid = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
    assert solid.is_watertight and solid.is_winding_consistent and solid.volume > 0
    return solid


def test_splats_are_in_the_world_and_follow_the_voxels_order():
    asset = balls((CROSSING, 5.0, RED), ((25.0, 5.0, 6.0), 2.0, BLUE), size=(2, 2))
    shuffle = torch.randperm(len(asset.voxels), generator=torch.Generator().manual_seed(0))
    voxels, latents = asset.voxels[shuffle], asset.latents[shuffle]
    splats = SplatDecoder(voxels, FRAME, BallModel())(latents)

    torch.testing.assert_close(splats.positions.unflatten(0, (-1, 2)).mean(1), FRAME.to_world(voxels + 0.5))
    torch.testing.assert_close(splats.colours[1::2], latents[:, :3])
    axes = Rotation.from_quat(splats.rotations[0].numpy(), scalar_first=True).as_matrix() * splats.scales[0].numpy()
    np.testing.assert_allclose(axes @ axes.T, np.diag([0.35, 0.45, 0.4]) ** 2 * FRAME.voxel_size**2, atol=1e-7)
    np.testing.assert_allclose(axes[:, 2], [0, 0.45 * FRAME.voxel_size, 0], atol=1e-7)  # the grid's z is up


def test_many_splats_are_decoded_again_for_the_same_gradients(monkeypatch):
    asset = balls((CROSSING, 4.0, RED), size=(2, 2))

    def backward():
        model, latents = BallModel(), asset.latents.clone().requires_grad_()
        splats = SplatDecoder(asset.voxels, FRAME, model)(latents)
        sum(part.square().sum() for part in splats.tensors()).backward()
        return latents.grad, model.calls["splat_decoder"]

    kept, few_calls = backward()
    monkeypatch.setattr(decode, "MANY_SPLATS", 10)
    recomputed, many_calls = backward()
    assert torch.equal(kept, recomputed) and kept.abs().sum(0).min() > 0
    assert (few_calls, many_calls) == (4 + 1, 4 + 3)


def test_a_ball_across_four_windows_is_one_true_sphere():
    mesh = decode_mesh(balls((CROSSING, 6.0, RED), size=(2, 2)), BallModel())
    radii = (FRAME.to_grid(mesh.vertices) - torch.tensor(CROSSING)).norm(dim=1)
    # The voxels are a solid, and a vertex is a mean of points on the sphere less than a cube apart.
    assert (radii - 6).abs().max() < 0.03
    assert closed(mesh).euler_number == 2
    torch.testing.assert_close(mesh.colours, torch.tensor(RED).expand_as(mesh.colours))


def test_windows_that_disagree_leave_no_step():
    """Apart, neighbouring windows would give radii a whole voxel different at their border."""
    mesh = decode_mesh(balls((CROSSING, 6.0, RED), size=(2, 2)), BallModel(drift=1.0))
    radii = (FRAME.to_grid(mesh.vertices) - torch.tensor(CROSSING)).norm(dim=1)
    edges = torch.tensor(closed(mesh).edges_unique)
    assert (radii[edges[:, 0]] - radii[edges[:, 1]]).abs().max() < 0.1


@pytest.mark.parametrize("seed", range(6))
def test_meshes_are_closed_across_windows_and_at_the_grids_boundary(seed):
    rng = np.random.default_rng(seed)
    size = (1 + seed % 3, 1 + seed % 2)
    extent = [16 * size[0], 16 * size[1], 16]
    centres = [rng.uniform(0, extent).tolist(), [0.0, 0.0, 0.0], [float(end) for end in extent]]
    asset = balls(*((centre, rng.uniform(3, 6), RED) for centre in centres), size=size)
    mesh = decode_mesh(asset, BallModel(drift=rng.uniform(-1, 1)))
    closed(mesh)
    low, high = FRAME.to_grid(mesh.vertices).aminmax(dim=0)
    assert low.abs().max() < 0.25 and (high - torch.tensor(extent)).abs().max() < 0.25


def test_empty_windows_are_not_decoded():
    asset, model = balls(((44.0, 8.0, 8.0), 2.0, RED), size=(3, 1)), BallModel()
    decode_splats(asset, model)
    assert closed(decode_mesh(asset, model)).euler_number == 2
    assert model.calls == {"splat_decoder": 1, "mesh_decoder": 1}


def test_an_empty_mesh_is_refused():
    with pytest.raises(SlatworksError, match="mesh is empty"):
        decode_mesh(balls(((8.25, 8.25, 8.25), 0.1, RED)), BallModel())


@pytest.mark.parametrize("decoder", [decode_splats, decode_mesh])
def test_another_latent_space_is_refused(decoder):
    with pytest.raises(SlatworksError, match=r"'balls-1'.*'other'"):
        decoder(replace(two_balls(), latent_space="other"), BallModel())


def test_trellis_decoders_give_a_closed_mesh_and_gradients_that_stay_in_their_window(tiny_trellis):
    model, asset = load_model(tiny_trellis, "cpu"), balls(((16.0, 8.0, 0.0), 2.0, RED))
    latents = torch.randn(asset.latents.shape, generator=torch.Generator().manual_seed(0))
    mesh = decode_mesh(replace(asset, latents=latents, latent_space=model.latent_space), model)
    edges = mesh.faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2).tolist()
    assert sorted(edges) == sorted([b, a] for a, b in edges)

    west = asset.voxels[:, 0] < 16
    splats = SplatDecoder(asset.voxels, FRAME, model)(latents.requires_grad_())
    splats.colours.unflatten(0, (len(latents), -1))[west].sum().backward()
    assert torch.equal(latents.grad.abs().sum(1) > 0, west)
