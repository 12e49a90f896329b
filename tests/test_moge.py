"""MoGe-2 against outputs of microsoft/MoGe (commit 0744441) on random weights, and on scenes of known geometry."""

import json
import math
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import Tensor

from slatworks.errors import SlatworksError
from slatworks.geometry.camera import Camera
from slatworks.geometry.pointmap import Fit, depth_and_camera, fit_camera, fit_perspective, without_edges
from slatworks.models.moge import MoGe, build_network
from slatworks.nets.moge import patch_grid

GOLDEN = Path(__file__).parent / "golden" / "moge"
CPU = torch.device("cpu")
NETWORK = 2e-5  # of a tensor's largest value
SOLVER = 1e-3  # for what follows the camera fit, since the reference stops its solver early
DETAIL = {"landscape": 2, "portrait": 9}


def assert_matches(actual: Tensor, expected: Tensor, tolerance: float = NETWORK) -> None:
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * float(expected.abs().max()))


def tiny(case: str = "portrait", dtype: torch.dtype = torch.float32) -> MoGe:
    return MoGe(str(GOLDEN / "tiny"), CPU, detail=DETAIL.get(case, 9), dtype=dtype)


def golden(case: str) -> dict[str, Tensor]:
    return load_file(GOLDEN / "tiny" / f"{case}.io.safetensors")


def opaque(image: Tensor) -> Tensor:
    return torch.nn.functional.pad(image.permute(1, 2, 0), (0, 1), value=255)


@pytest.mark.parametrize("case", ["landscape", "portrait", "square"])
def test_the_network_matches(case):
    io, network = golden(case), tiny().network
    picture, tokens = io["image"] / 255, int(io["num_tokens"])
    grid = patch_grid(tokens, picture.shape[2] / picture.shape[1])
    assert list(grid) == io["grid"].tolist()
    features, summary = network.encoder(picture, grid)
    assert_matches(summary, io["encoder.cls"])
    if case in DETAIL:
        assert network.tokens(DETAIL[case]) == tokens
        assert_matches(features[0], io["encoder.features"])
    prediction = network(picture, tokens, normals=True)
    for name in ("points", "mask", "normal", "metric_scale"):
        assert_matches(getattr(prediction, name), io[f"forward.{name}"])
    if case in DETAIL:
        assert_matches(prediction.normal * io["infer.mask"][..., None], io["infer.normal"])


@pytest.mark.parametrize("case", DETAIL)
@pytest.mark.parametrize("run", ["infer", "infer_fov"])
def test_depth_and_camera_match(case, run):
    io = golden(case)
    points, valid, scale = io["forward.points"], io["forward.mask"] > 0.5, float(io["forward.metric_scale"])
    fov = float(io["infer_fov.fov_x"]) if run == "infer_fov" else None
    solved = fit_camera(points, valid, fov, orthographic=False)
    stored = Fit(float(io[f"{run}.focal"]), float(io[f"{run}.shift"]), 0.0, orthographic=False)
    assert solved.focal == pytest.approx(stored.focal, rel=SOLVER)
    assert solved.shift == pytest.approx(stored.shift, abs=SOLVER)
    mask = io[f"{run}.mask"]
    for fit, tolerance in ((solved, SOLVER), (stored, NETWORK)):
        depth, camera = depth_and_camera(points, valid, fit, scale)
        assert torch.equal(depth > 0, mask)
        assert_matches(depth[mask], io[f"{run}.depth"][mask], tolerance)
        assert_matches(camera.unproject(depth)[mask], io[f"{run}.points"][mask], tolerance)
        fx, fy, cx, cy = camera.resized((1, 1)).intrinsics
        assert_matches(torch.tensor([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]), io[f"{run}.intrinsics"], tolerance)

    estimate = tiny(case).estimate(opaque(io["image"]), fov, orthographic=False)
    assert estimate.metric
    assert estimate.camera.intrinsics == pytest.approx(camera.intrinsics, rel=SOLVER)
    assert torch.equal(estimate.depth.isinf(), ~mask)
    assert_matches(estimate.depth.where(mask, 0), without_edges(io[f"{run}.depth"].where(mask, 0), camera), SOLVER)


def test_points_match_without_forced_projection():
    io = golden("portrait")
    prediction = tiny().network(io["image"] / 255, int(io["num_tokens"]))
    fit = fit_perspective(prediction.points, prediction.mask > 0.5)
    points = (prediction.points + torch.tensor([0, 0, fit.shift])) * prediction.metric_scale
    assert_matches(points, io["infer_plain.points"], SOLVER)


@pytest.mark.parametrize("case", ["exact", "portrait", "noisy"])
def test_the_camera_fit_matches(case):
    io = load_file(GOLDEN / "recovery.safetensors")
    points, valid = io[f"{case}.points"], io[f"{case}.mask"]
    fit = fit_perspective(points, valid)
    assert fit.focal == pytest.approx(float(io[f"{case}.focal"]), rel=SOLVER)
    assert fit.shift == pytest.approx(float(io[f"{case}.shift"]), abs=SOLVER)
    told = fit_perspective(points, valid, float(io[f"{case}.true_focal"]))
    assert told.shift == pytest.approx(float(io[f"{case}.shift_given_focal"]), abs=SOLVER)
    assert fit_camera(points, valid) == fit


def test_a_map_without_valid_points_is_an_error():
    io = load_file(GOLDEN / "recovery.safetensors")
    with pytest.raises(SlatworksError, match="No ground or objects"):
        fit_camera(io["empty.points"], io["empty.mask"])


@pytest.mark.parametrize("name", ["vits-normal", "vitb-normal", "vitl-normal", "vitl"])
def test_published_sizes_match_their_manifests(name):
    manifest = json.loads((GOLDEN / "manifests" / f"moge-2-{name}.json").read_text())
    tensors = build_network(manifest["model_config"], manifest["tensors"]).state_dict()
    assert {name: list(value.shape) for name, value in tensors.items()} == manifest["tensors"]
    assert sum(value.numel() for value in tensors.values()) == manifest["values"]


def seeded(name: str, shape: list[int]) -> Tensor:
    """The real-size case's weights and picture, which are too large to store."""
    u = 2 * np.random.RandomState(zlib.crc32(name.encode())).random_sample(shape) - 1
    if name == "image":
        u = (u + 1) / 2
    elif name.endswith("bias"):
        u = 0.1 * u
    elif len(shape) == 1:
        u = 1 + 0.5 * u
    elif not name.endswith(("pos_embed", "_token")):
        u = u * math.sqrt(1.5 / math.prod(shape[1:]))
    return torch.from_numpy(u).float()


def test_the_small_model_matches_at_its_real_size():
    manifest = json.loads((GOLDEN / "manifests" / "moge-2-vits-normal.json").read_text())
    tensors = {name: seeded(name, shape) for name, shape in manifest["tensors"].items()}
    tensors["encoder.image_mean"] = torch.tensor([0.485, 0.456, 0.406]).view(1, 3, 1, 1)
    tensors["encoder.image_std"] = torch.tensor([0.229, 0.224, 0.225]).view(1, 3, 1, 1)
    network = build_network(manifest["model_config"], manifest["tensors"]).requires_grad_(False)
    network.load_state_dict(tensors, assign=True)
    prediction = network(seeded("image", [3, 60, 85]), 150, normals=True)
    io = load_file(GOLDEN / "vits.io.safetensors")
    for name in ("points", "mask", "normal", "metric_scale"):
        assert_matches(getattr(prediction, name), io[f"forward.{name}"][0])


def hills(camera: Camera, distance: float) -> tuple[Tensor, Tensor]:
    """The point map of a bumpy slope, with its nearest point at z = 1, and a mask that leaves out some sky."""
    rows, columns = torch.meshgrid(torch.linspace(0, 1, 60), torch.linspace(0, 1, 80), indexing="ij")
    points = camera.unproject(distance + 4 * (1 - rows) + 0.3 * (9 * columns).sin())
    points[..., 2] += 1 - points[..., 2].min()
    return points, rows > 0.1


def test_an_orthographic_view_is_recognised_and_keeps_its_shape():
    points, valid = hills(Camera((10.0, 10.0, 31.0, 36.0), (80, 60), orthographic=True), 5)
    fit = fit_camera(points, valid)
    depth, camera = depth_and_camera(points, valid, fit, scale=2.0)
    assert camera.orthographic
    assert camera.intrinsics == pytest.approx((5, 5, 40, 30))
    assert torch.equal(depth > 0, valid)
    assert (camera.unproject(depth) - 2 * points)[valid].std(0).max() < 1e-4  # the same but for a translation


@pytest.mark.parametrize(("fov", "orthographic"), [(60, False), (20, False), (6, True)])
def test_only_a_very_narrow_view_counts_as_orthographic(fov, orthographic):
    camera = Camera.from_fov(fov, (80, 60))
    points, valid = hills(camera, 4 / math.tan(math.radians(fov) / 2))
    assert fit_camera(points, valid).orthographic == orthographic
    for fit in (fit_camera(points, valid, orthographic=False), fit_camera(points, valid, fov)):
        assert depth_and_camera(points, valid, fit)[1].intrinsics == pytest.approx(camera.intrinsics, rel=1e-3)


def test_reversed_perspective_counts_as_orthographic():
    points, valid = hills(Camera.from_fov(30, (80, 60)), 15)
    points[..., 2] = 7 - points[..., 2]  # things now grow with distance
    assert fit_camera(points, valid).orthographic


@pytest.mark.parametrize("orthographic", [None, True, False])
def test_a_map_that_no_camera_fits_is_an_error(orthographic):
    points = torch.tensor([0.0, 0, 1]).expand(20, 30, 3)
    with pytest.raises(SlatworksError, match="No camera fits"):
        fit_camera(points, torch.ones(20, 30, dtype=torch.bool), orthographic=orthographic)


@pytest.mark.parametrize("orthographic", [False, True])
def test_steps_are_dropped_but_slopes_and_outlines_stay(orthographic):
    depth = (10 + 0.05 * torch.arange(8.0))[:, None].repeat(1, 12)
    depth[:, 6:] += 2
    depth[:2] = 0
    expected = depth.clone()
    expected[:, 5:7] = 0
    assert torch.equal(without_edges(depth, Camera((1.0, 1.0, 6.0, 4.0), (12, 8), orthographic)), expected)


def test_a_rough_map_keeps_most_of_its_pixels():
    camera, depth = Camera.from_fov(50, (20, 20)), 1 + torch.rand(20, 20, generator=torch.Generator().manual_seed(0))
    assert (without_edges(depth, camera) > 0).sum() == 300
    assert without_edges(0 * depth, camera).max() == 0


def test_transparent_pixels_have_no_depth_and_no_influence():
    model, picture = tiny(), opaque(golden("portrait")["image"])
    picture[:30, :, 3] = 0
    estimate = model.estimate(picture)
    picture[:30, :, :3] = 255
    assert torch.equal(model.estimate(picture).depth, estimate.depth)
    assert estimate.depth[:30].isinf().all() and estimate.depth[30:].nan_to_num(posinf=0).max() > 0
    picture[..., 3] = 0
    with pytest.raises(SlatworksError, match="No ground or objects"):
        model.estimate(picture)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 3e-2), (torch.float16, 4e-3)])
def test_half_precision_stays_close(dtype, tolerance):
    io = golden("portrait")
    points = tiny().network(io["image"] / 255, int(io["num_tokens"]), dtype).points
    assert_matches(points, io["forward.points"], tolerance)  # eight of the type's rounding steps


@pytest.mark.parametrize(("fov", "orthographic"), [(0, None), (180, None), (math.nan, None), (40, True)])
def test_impossible_cameras_are_refused_before_loading(tmp_path, fov, orthographic):
    with pytest.raises(SlatworksError, match="field of view"):
        MoGe(str(tmp_path), CPU).estimate(torch.zeros(8, 8, 4, dtype=torch.uint8), fov, orthographic)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda config, _: config.update(encoder="dinov2_vitl14"), "MoGe-1"),
        (lambda config, _: config.update(remap_output="sinh"), "remap_output"),
        (lambda config, _: config.update(refiner={}), "refiner"),
        (lambda config, _: config.pop("neck"), "layout"),
        (lambda config, _: config["encoder"].update(intermediate_layers=2), "intermediate_layers"),
        (lambda config, _: config["neck"].pop("res_block_in_norm"), "res_block_in_norm"),
        (lambda config, _: config["neck"].update(activation="silu"), "activation"),
        (lambda config, _: config["neck"].update(resamplers=["nearest"] * 4), "nearest"),
        (lambda _, tensors: tensors.pop("scale_head.0.bias"), "scale_head.0.bias"),
        (lambda _, tensors: tensors.update(extra=torch.zeros(1)), "extra"),
    ],
)
def test_unsupported_checkpoints_are_refused(tmp_path, spoil, message):
    checkpoint = torch.load(GOLDEN / "tiny" / "model.pt", weights_only=True)
    spoil(checkpoint["model_config"], checkpoint["model"])
    torch.save(checkpoint, tmp_path / "model.pt")
    with pytest.raises(SlatworksError, match=f"MoGe-2 checkpoint: .*{message}"):
        MoGe(str(tmp_path), CPU).estimate(torch.zeros(8, 8, 4, dtype=torch.uint8))


def test_a_truncated_checkpoint_is_a_clear_error(tmp_path):
    (tmp_path / "model.pt").write_bytes((GOLDEN / "tiny" / "model.pt").read_bytes()[:5000])
    with pytest.raises(SlatworksError, match="damaged"):
        MoGe(str(tmp_path), CPU).estimate(torch.zeros(8, 8, 4, dtype=torch.uint8))
