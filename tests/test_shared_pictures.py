"""Third-party pictures from the folder SLATWORKS_DATA, which is not distributed."""

import os
from pathlib import Path

import pytest
import torch

import slatworks
from slatworks.geometry.subject import resized
from slatworks.rendering.ssim import psnr

ROOM = {"depth_scale": 1 / 5000, "intrinsics": (481.2, 480, 319.5, 239.5)}


@pytest.fixture(scope="module")
def images():
    if "SLATWORKS_DATA" not in os.environ and not os.environ.get("CI"):
        pytest.skip("SLATWORKS_DATA is not set")
    return Path(os.environ["SLATWORKS_DATA"]) / "images"


@pytest.mark.parametrize(
    ("name", "horizon"),
    [("iso_old_town.webp", 0), ("aerial_oblique_village.jpg", 0.15), ("rgbd/living_room_color.png", 0)],
)
def test_a_real_picture_gives_a_level_scene_that_looks_like_it(images, name, horizon):
    known = {"depth": images / "rgbd" / "living_room_depth.png", **ROOM} if name.startswith("rgbd") else {}
    town = slatworks.scene(images / name, model="mini", **known)
    render = slatworks.render(town, view="input", width=256) / 255
    picture = resized(town.picture, (256, len(render))) / 255
    subject, covered = picture[..., 3] > 0.5, render[..., 3] > 0.5
    subject[: int(horizon * len(subject))] = False
    assert covered[subject].float().mean() > 0.85
    assert psnr(render[subject & covered][:, :3], picture[subject & covered][:, :3]) > 20
    assert town.camera.orthographic == name.startswith("iso")

    points = town.frame.to_world(town.voxels + 0.5)
    assert (points[:, 1].abs() < town.frame.voxel_size / 2).sum() > 500 and points[:, 1].max() > 0
    if known:  # the camera is level, 1.39 m above the floor, and the room 2.5 m high
        eye = torch.linalg.inv(town.camera.world_to_camera)
        assert eye[1, 1] < -0.999 and eye[1, 3] == pytest.approx(1.39, abs=0.03)
        assert points[:, 1].max() == pytest.approx(2.5, abs=0.1)
