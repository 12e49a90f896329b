"""The splat rasteriser against a dense float64 statement of the same rules."""

from dataclasses import replace

import pytest
import torch
from torch import Tensor

from slatworks.geometry.camera import Camera
from slatworks.geometry.splats import Splats
from slatworks.rendering import tiles
from slatworks.rendering.splats import blend_weights, render_splats

SIZE = (37, 26)  # neither is a whole number of tiles
CAMERAS = {
    "perspective": Camera((40.0, 44.0, 17.0, 14.5), SIZE).looking_at(torch.zeros(3), 25, 35, 2.5),
    "orthographic": Camera((16.0, 18.0, 17.0, 14.5), SIZE, orthographic=True).looking_at(torch.zeros(3), 25, 35, 2.5),
}
both_cameras = pytest.mark.parametrize("camera", CAMERAS.values(), ids=CAMERAS)


def dense_weights(splats: Splats, camera: Camera) -> Tensor:
    """[height, width, N]: every splat at every pixel."""
    positions, scales, rotations, opacities, _ = (part.double() for part in splats.tensors())
    (fx, fy, cx, cy), (width, height) = camera.intrinsics, camera.size
    cross = torch.linalg.cross(torch.eye(3).double()[None], rotations[:, None, 1:])
    rotation = torch.eye(3) + 2 * rotations[:, 0, None, None] * cross + 2 * cross @ cross
    axes = camera.world_to_camera[:3, :3].double() @ rotation * scales[:, None]
    covariance = axes @ axes.mT
    centres, depth = camera.project(positions)
    jacobian = torch.tensor([[fx, 0, 0], [0, fy, 0]]).double().repeat(len(splats), 1, 1)
    drawn = depth > 0
    if not camera.orthographic:
        size = torch.tensor(camera.size).double()
        jacobian[:, :, 2] = torch.tensor([cx, cy]) - centres.clamp(-0.15 * size, 1.15 * size)
        jacobian = jacobian / depth[:, None, None]
        drawn = depth > 3 * covariance[:, 2, 2].sqrt()
    sharp = jacobian @ covariance @ jacobian.mT
    blurred = sharp + 0.1 * torch.eye(2).double()
    pixels = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), dim=-1) + 0.5
    offsets = pixels[:, :, None] - centres
    distance = torch.einsum("hwni,nij,hwnj->hwn", offsets, blurred.inverse(), offsets)
    alpha = (opacities * (sharp.det() / blurred.det()).sqrt() * (-distance / 2).exp()).clamp(max=0.99)
    order = depth.argsort(stable=True)
    alpha = (alpha * (drawn & (distance <= 9) & (alpha >= 1 / 255)))[..., order]
    behind = (1 - alpha).cumprod(-1)
    return (alpha * behind / (1 - alpha) * (behind >= 1e-4))[..., order.argsort()]


def render_densely(splats: Splats, camera: Camera) -> Tensor:
    rgba = torch.nn.functional.pad(splats.colours.double().clamp(min=0), (0, 1), value=1)
    return (dense_weights(splats, camera) @ rgba).float()


def cloud(count: int, scale: float, spread: float = 1.0, seed: int = 0) -> Splats:
    """Splats of all shapes, a third of them fully opaque, with colours that stray outside [0, 1]."""
    generator = torch.Generator().manual_seed(seed)
    rotations = torch.randn(count, 4, generator=generator)
    return Splats(
        spread * (2 * torch.rand(count, 3, generator=generator) - 1),
        scale * (0.7 * torch.randn(count, 3, generator=generator)).exp(),
        rotations / rotations.norm(dim=1, keepdim=True),
        (1.5 * torch.rand(count, generator=generator)).clamp(max=1),
        1.2 * torch.rand(count, 3, generator=generator) - 0.1,
    )


def one(position: list[float], scales: list[float], rotation: tuple[float, ...] = (1.0, 0, 0, 0)) -> Splats:
    return Splats(*(torch.tensor([part]) for part in (position, scales, rotation, 0.9, [1.0, 0.5, 0.25])))


def gradients(render, splats: Splats, camera: Camera, wanted=range(5)) -> list[Tensor]:
    parts = [part.clone().requires_grad_(index in wanted) for index, part in enumerate(splats.tensors())]
    picture = render(Splats(*parts), camera)
    picture.backward(torch.randn(picture.shape, generator=torch.Generator().manual_seed(1)))
    return [parts[index].grad for index in wanted]


def assert_matches(actual: Tensor, expected: Tensor, tolerance: float = 2e-5) -> None:
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * float(expected.abs().max()))


SCENES = {
    "tiny": cloud(600, 0.012),
    "saturated": cloud(500, 0.15, spread=0.6),
    "large": cloud(30, 0.5),
    "around the camera": cloud(300, 0.15, spread=3.0),
}
all_scenes = pytest.mark.parametrize("splats", SCENES.values(), ids=SCENES)


@both_cameras
@all_scenes
def test_pictures_match_the_dense_reference(splats, camera):
    assert_matches(render_splats(splats, camera), render_densely(splats, camera))


@both_cameras
@all_scenes
def test_gradients_match_the_dense_reference(splats, camera):
    ours, dense = gradients(render_splats, splats, camera), gradients(render_densely, splats, camera)
    for actual, expected in zip(ours, dense, strict=True):
        assert_matches(actual, expected, 1e-4)


@pytest.mark.parametrize("index", range(5))
def test_a_gradient_asked_for_alone_is_the_same(index):
    splats, camera = SCENES["large"], CAMERAS["perspective"]
    alone = gradients(render_splats, splats, camera, [index])[0]
    assert_matches(alone, gradients(render_splats, splats, camera)[index], 1e-6)


def test_chunks_and_slabs_change_nothing(monkeypatch):
    splats, camera = SCENES["saturated"], CAMERAS["perspective"]
    picture, whole = render_splats(splats, camera), gradients(render_splats, splats, camera)
    monkeypatch.setattr(tiles, "pair_chunk", lambda device: 32)
    monkeypatch.setattr(tiles, "SLAB", 1000)
    assert_matches(render_splats(splats, camera), picture)
    for actual, expected in zip(gradients(render_splats, splats, camera), whole, strict=True):
        assert_matches(actual, expected)


@both_cameras
def test_a_blend_repaints_and_reports_coverage(camera):
    splats = SCENES["saturated"]
    weights, dense = blend_weights(splats, camera), dense_weights(splats, camera).float()
    repainted = replace(splats, colours=splats.colours.flip(0))
    assert_matches(weights.paint(repainted.colours), render_densely(repainted, camera))
    ours = gradients(lambda splats, _: weights.paint(splats.colours), repainted, camera, [4])[0]
    assert_matches(ours, gradients(render_densely, repainted, camera, [4])[0])
    assert_matches(weights.coverage(), dense.sum((0, 1)))
    assert torch.equal(weights.coverage() == 0, dense.sum((0, 1)) == 0)


def test_splats_behind_an_opaque_wall_are_never_blended():
    wall = Splats.join([one([0.0, 0, 1], [9.0, 9, 0.01])] * 8)
    hidden = cloud(20_000, 0.02, spread=0.5)
    hidden = replace(hidden, positions=hidden.positions + torch.tensor([0, 0, 3]))
    weights = blend_weights(Splats.join([wall, hidden]), Camera.from_fov(20, (64, 64)))
    assert weights.coverage()[len(wall) :].max() == 0
    assert sum(block.splats.numel() for block in weights.blocks) <= 16 * 16 * tiles.LAYERS


@pytest.mark.parametrize("unit", [2.0**-20, 2.0**20])
def test_units_do_not_matter(unit):
    splats, camera = SCENES["around the camera"], CAMERAS["perspective"]
    scaled = replace(splats, positions=splats.positions * unit, scales=splats.scales * unit)
    picture = render_splats(scaled, camera.looking_at(torch.zeros(3), 25, 35, 2.5 * unit))
    assert_matches(picture, render_splats(splats, camera))


@pytest.mark.parametrize("depth", [-1, 0, 1e-30, 1e-4, 0.02, 0.04, 0.3])
def test_a_splat_beside_the_camera_stays_out_of_the_picture(depth):
    splats, camera = one([1.0, 0, depth], [0.01] * 3), Camera.from_fov(60, SIZE)
    assert render_splats(splats, camera).max() == 0
    assert all(gradient.abs().max() == 0 for gradient in gradients(render_splats, splats, camera))


def test_a_long_thin_splat_is_accurate_and_touches_only_its_own_tiles():
    splats = one([9.0, 9.1, 1], [40, 0.02, 0.02], (0.92387953, 0, 0, 0.38268343))
    camera = Camera((20.0, 20.0, 64.0, 64.0), (128, 128), orthographic=True)
    assert_matches(render_splats(splats, camera), render_densely(splats, camera), 1e-4)
    assert sum(block.splats.numel() for block in blend_weights(splats, camera).blocks) <= 3 * 32


@both_cameras
def test_degenerate_splats_are_skipped(camera):
    good = SCENES["large"]
    nan, inf = float("nan"), float("inf")
    bad = Splats.join(
        [
            one([0.0, 0, 0], [0.0] * 3),
            one([nan, 0, 0], [0.1] * 3),
            one([inf, 0, 0], [0.1] * 3),
            one([0.0] * 3, [inf] * 3),
        ]
    )
    mixed = Splats.join([bad, good])
    assert_matches(render_splats(mixed, camera), render_splats(good, camera))
    assert all(gradient.isfinite().all() for gradient in gradients(render_splats, mixed, camera))


def test_no_splats_give_a_clear_picture():
    splats, camera = cloud(0, 1.0), CAMERAS["perspective"]
    assert torch.equal(render_splats(splats, camera), torch.zeros(26, 37, 4))
    assert blend_weights(splats, camera).coverage().shape == (0,)
    assert gradients(render_splats, splats, camera)[0].shape == (0, 3)


def test_autocast_does_not_reach_the_rasteriser():
    splats, camera = SCENES["large"], CAMERAS["perspective"]
    with torch.autocast("cpu", torch.bfloat16):
        picture = render_splats(splats, camera)
    assert torch.equal(picture, render_splats(splats, camera))
