"""From true depth of generated towns to the grid."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from slatworks import SlatworksError
from slatworks.geometry.camera import Camera, DepthMap
from slatworks.geometry.subject import cut_out, main_parts
from slatworks.geometry.survey import survey
from slatworks.geometry.voxels import attached, enclosed, grow, surface
from training.pictures import aim
from training.towns.districts import DISTRICTS
from training.towns.photograph import Photographer
from training.towns.town import Plan, make_town


def true_view(seed, yaw, pitch, perspective, base="square"):
    rng = Random(seed)
    town = make_town(rng, Plan(50, 1.2, base, landmark=True, ceiling=35, districts=DISTRICTS[3:5]))
    camera = aim(240, np.zeros(3), 80, yaw, pitch, perspective)
    shot = Photographer(town).shoot(rng, camera)
    depth = torch.from_numpy(np.where(shot.hit, shot.depth, np.inf))
    return DepthMap(depth, replace(camera, world_to_camera=torch.eye(4)), metric=True), shot


@pytest.mark.parametrize(("yaw", "pitch", "perspective"), [(45, 30, 0), (20, 45, 0.5), (70, 65, 0.4), (10, 90, 0.6)])
def test_the_ground_is_levelled_and_the_footprint_squared(yaw, pitch, perspective):
    view, shot = true_view(yaw, yaw, pitch, perspective)
    site = survey(view, (2, 2), 64, 2.5)
    world = site.camera.unproject(site.depth)[site.shown]
    assert np.abs(world[:, 1].numpy() - shot.points[..., 2][site.shown]).max() < 0.3
    assert site.shown.sum() > 0.98 * shot.hit.sum()
    assert 100 / 128 < site.frame.voxel_size < 100 / 115  # a diamond would need 141 / 128
    assert world[:, ::2].quantile(torch.tensor([0.001, 0.999]), dim=0).sum(0).abs().max() < 2  # centred


def test_the_first_guess_is_closed_from_behind_and_leaves_seen_air_empty():
    site = survey(true_view(1, 45, 35, 0)[0], (2, 2), 64, 2.5)
    guess = site.extruded()
    solid = enclosed(guess)
    assert solid[site.seen].all()
    assert (solid & site.air).sum() < 0.001 * solid.sum()
    assert (solid & ~guess)[..., 6:].sum() > 2 * site.seen[..., 6:].sum()  # buildings have insides
    assert solid[10:-10, 25:-25, 2].all()  # and the ground has no hole


def test_depth_without_units_makes_a_window_32_metres():
    view = true_view(2, 45, 35, 0)[0]
    site = survey(replace(view, metric=False), (2, 2), 64, 9.2)
    assert site.frame.voxel_size == 0.5
    assert site.frame.to_grid(torch.zeros(3)).tolist() == [64, 64, 8.5]
    pixels = site.camera.project(site.frame.to_world(site.points))[0]
    assert torch.allclose(pixels, site.pixels.flip(1) + 0.5, atol=0.01)


def test_the_ground_sinks_to_make_room_for_buildings():
    site = survey(true_view(2, 45, 35, 0)[0], (2, 2), 64, 50)
    assert site.ground < 40 and 61 < site.points[:, 2].max() < 64


def test_a_long_footprint_gets_a_long_grid():
    camera = Camera((10, 10, 200, 50), (400, 100), orthographic=True)
    assert sorted(survey(DepthMap(torch.full((100, 400), 5.0), camera, True), None, 64, 2.5).size) == [1, 4]


def test_the_far_horizon_is_left_out():
    site = survey(true_view(3, 0, 25, 0.9, "endless")[0], None, 64, 2.5)
    assert site.shown[120:].float().mean() > 0.95 and not site.shown[:50].any()


def test_a_picture_with_no_depth_is_refused():
    with pytest.raises(SlatworksError, match="No ground"):
        survey(DepthMap(torch.zeros(20, 20), Camera.from_fov(50, (20, 20)), True), None, 64, 2.5)


def test_a_plain_backdrop_and_its_logos_go_but_like_colours_inside_stay():
    picture = torch.full((60, 60, 4), 255, dtype=torch.uint8)
    picture[10:50, 10:50, :3], picture[25:30, 25:30], picture[2:5, 2:5, :3] = 90, 255, 0
    subject = main_parts(cut_out(picture)[..., 3] > 0)
    assert subject[10:50, 10:50].all() and subject.sum() == 40 * 40
    picture[30:] = torch.tensor([20, 120, 20, 255], dtype=torch.uint8)
    assert torch.equal(cut_out(picture), picture)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.floats(0.002, 0.03))
def test_a_surface_encloses_its_solid(seed, density):
    seeds = torch.rand(14, 12, 10, generator=torch.Generator().manual_seed(seed)) < density
    solid = enclosed(grow(grow(seeds)))
    assert torch.equal(enclosed(surface(solid)), solid)
    assert torch.equal(attached(solid, seeds), solid) and not attached(solid, ~solid).any()


@pytest.mark.parametrize("kept", ["random", "rows"])
def test_sparse_depth_finds_the_same_ground(kept):
    view, shot = true_view(20, 20, 50, 0.5)
    chance = torch.rand(240, 240, generator=torch.Generator().manual_seed(0))
    known = chance < 0.08 if kept == "random" else (torch.arange(240) % 3 == 0)[:, None]
    site = survey(replace(view, depth=view.depth.where(known, 0)), (2, 2), 64, 2.5)
    heights = site.frame.to_world(site.points)[:, 1].numpy()
    assert np.abs(heights - shot.points[..., 2][tuple(site.pixels.T)]).max() < 1
