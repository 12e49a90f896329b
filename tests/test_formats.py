"""The 3D file formats, and the way that every file is written."""

import json
import os
import struct
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
import trimesh
from scipy.spatial.transform import Rotation

from slatworks import SlatworksError, info, load
from slatworks.formats import slat
from slatworks.formats.files import check_output, writing
from slatworks.formats.glb import write_glb
from slatworks.formats.ply import write_ply
from slatworks.formats.slat import write_slat
from slatworks.geometry.asset import Asset
from slatworks.geometry.camera import Camera
from slatworks.geometry.frame import Frame
from slatworks.geometry.mesh import Mesh
from slatworks.geometry.splats import SH_C0, Splats


def random_asset(seed):
    rng = np.random.default_rng(seed)
    size = (int(rng.integers(1, 4)), int(rng.integers(1, 4)))
    voxels = torch.from_numpy(rng.integers(0, [8 * size[0], 8 * size[1], 8], (30, 3))).unique(dim=0)
    latents = torch.from_numpy(rng.normal(size=(len(voxels), 8)).astype(np.float32))
    frame = Frame(tuple(rng.normal(size=3).tolist()), rng.uniform(0.1, 3))
    asset = Asset(voxels, latents, size, 8, frame, "space", "模型/x", settings={"seed": seed, "a": {"b": [1.5, None]}})
    if seed % 2:
        return asset
    camera = Camera((9.5, 9.25, 3.0, 2.5), (6, 5), seed % 4 == 0).looking_at(torch.ones(3), 20 * seed, 30, 5)
    return replace(asset, picture=torch.from_numpy(rng.integers(0, 256, (5, 6, 4), np.uint8)), camera=camera)


def plain(value):
    if hasattr(value, "__dataclass_fields__"):
        return {name: plain(part) for name, part in vars(value).items()}
    return (value.dtype, value.tolist()) if isinstance(value, torch.Tensor) else value


@pytest.mark.parametrize("seed", range(6))
def test_slat_round_trip_is_exact_and_equal_assets_give_equal_bytes(seed, tmp_path):
    asset = random_asset(seed)
    reordered = dict(reversed(asset.settings.items()))
    write_slat(replace(asset, settings=reordered, report={"seconds": {"structure": 1.0}}), tmp_path / "a.slat")
    loaded = load(tmp_path / "a.slat")
    assert plain(loaded) == plain(asset)
    write_slat(loaded, tmp_path / "b.slat")
    assert (tmp_path / "a.slat").read_bytes() == (tmp_path / "b.slat").read_bytes()


def test_slat_compresses_its_picture(tmp_path):
    write_slat(replace(random_asset(1), picture=torch.full((512, 512, 4), 200, dtype=torch.uint8)), tmp_path / "a.slat")
    assert (tmp_path / "a.slat").stat().st_size < 20_000


def test_a_cut_or_altered_slat_never_loads_as_another_asset(tmp_path):
    path = tmp_path / "a.slat"
    write_slat(random_asset(0), path)
    data = path.read_bytes()
    for at in range(0, len(data), 7):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            path.write_bytes(damaged)
            try:
                assert plain(load(path)) == plain(random_asset(0))  # a float's last digit may not change its value
            except SlatworksError as error:
                assert "is damaged" in str(error) or "is not a .slat" in str(error)


def test_other_safetensors_and_newer_versions_are_refused(tmp_path, monkeypatch):
    safetensors.torch.save_file({"weight": torch.zeros(1)}, tmp_path / "weights.slat")
    with pytest.raises(SlatworksError, match=r"is not a \.slat"):
        load(tmp_path / "weights.slat")
    with monkeypatch.context() as future:
        future.setattr(slat, "VERSION", 2)
        write_slat(random_asset(0), tmp_path / "a.slat")
    with pytest.raises(SlatworksError, match=r"version 2.*Upgrade"):
        load(tmp_path / "a.slat")


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda a: {"voxels": a.voxels.flip(0)}, "sorted"),
        (lambda a: {"voxels": a.voxels[:1].expand_as(a.voxels)}, "distinct"),
        (lambda a: {"voxels": a.voxels + 8}, "outside"),
        (lambda a: {"voxels": a.voxels[:0], "latents": a.latents[:0]}, "no voxels"),
        (lambda a: {"latents": a.latents[1:]}, "do not fit"),
        (lambda a: {"latents": a.latents / 0}, "not finite"),
        (lambda a: {"size": (0, 2)}, "size"),
        (lambda a: {"frame": Frame((0, 0, 0), 0)}, "frame"),
        (lambda a: {"picture": a.picture[1:]}, "does not fit the picture"),
    ],
)
def test_an_invalid_asset_is_neither_written_nor_loaded(change, complaint, tmp_path, monkeypatch):
    asset = replace(random_asset(0), **change(random_asset(0)))
    with pytest.raises(SlatworksError, match=complaint):
        write_slat(asset, tmp_path / "a.slat")
    with monkeypatch.context() as careless:
        careless.setattr(slat, "_validate", lambda asset: None)
        write_slat(asset, tmp_path / "a.slat")
    with pytest.raises(SlatworksError, match=complaint):
        load(tmp_path / "a.slat")


def test_info_on_a_slat(tmp_path):
    voxels = torch.tensor([[1, 2, 3], [4, 7, 3]])
    asset = replace(random_asset(0), voxels=voxels, latents=torch.zeros(2, 8), frame=Frame((10, 0, 0), 2))
    write_slat(asset, tmp_path / "a.slat")
    facts = json.loads(json.dumps(info(tmp_path / "a.slat")))
    assert (facts["kind"], facts["voxels"], facts["size"]) == ("slat", 2, list(asset.size))
    assert facts["bounds"] == [[12, 6, -16], [20, 8, -4]]
    assert facts["camera"]["world_to_camera"] == asset.camera.world_to_camera.tolist()
    assert (facts["camera"]["intrinsics"], facts["camera"]["size"]) == ([9.5, 9.25, 3.0, 2.5], [6, 5])


def read_glb(path):
    data = path.read_bytes()
    _, _, total, length, _ = struct.unpack_from("<5I", data)
    assert total == len(data) and length % 4 == 0
    document = json.loads(data[20 : 20 + length])
    views = [data[28 + length + view["byteOffset"] :][: view["byteLength"]] for view in document["bufferViews"]]
    return document, {name: views[i] for name, i in document["meshes"][0]["primitives"][0]["attributes"].items()}


def test_glb_keeps_geometry_and_every_eight_bit_colour(tmp_path):
    ball = trimesh.creation.icosphere(2)
    levels = torch.arange(3 * len(ball.vertices)).reshape(-1, 3) % 256
    write_glb(Mesh(torch.tensor(ball.vertices).float(), torch.tensor(ball.faces), levels / 255), tmp_path / "a.glb")

    read = trimesh.load_mesh(tmp_path / "a.glb", process=False)
    np.testing.assert_allclose(read.triangles, ball.triangles, atol=1e-7)
    document, attributes = read_glb(tmp_path / "a.glb")
    linear = np.frombuffer(attributes["COLOR_0"], "<u2").reshape(-1, 4)[:, :3] / 65535
    srgb = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    np.testing.assert_array_equal((255 * srgb).round(), levels)
    assert (np.frombuffer(attributes["NORMAL"], "<f4").reshape(-1, 3) * ball.vertices).sum(1).min() > 0.999
    assert document["materials"][0]["pbrMetallicRoughness"]["metallicFactor"] == 0
    bounds = read.bounds.tolist()
    assert info(tmp_path / "a.glb") == {"kind": "mesh", "triangles": 320, "bounds": bounds, "coloured": True}


def test_glb_normals_are_unit_vectors_even_without_area(tmp_path):
    write_glb(Mesh(torch.ones(3, 3), torch.tensor([[0, 1, 2]]), torch.ones(3, 3)), tmp_path / "a.glb")
    normals = np.frombuffer(read_glb(tmp_path / "a.glb")[1]["NORMAL"], "<f4").reshape(-1, 3)
    np.testing.assert_array_equal(np.linalg.norm(normals, axis=1), 1)


def test_ply_holds_the_same_splats_with_y_down(tmp_path):
    values = torch.rand(50, 14, generator=torch.Generator().manual_seed(0))
    values[:2, 10] = torch.tensor([0.0, 1.0])
    rotations = torch.nn.functional.normalize(values[:, 6:10] - 0.5)
    splats = Splats(values[:, :3], values[:, 3:6], rotations, values[:, 10], values[:, 11:])
    write_ply(splats, tmp_path / "a.ply")

    rows = trimesh.load(tmp_path / "a.ply").metadata["_ply_raw"]["vertex"]["data"]
    columns = torch.tensor(rows.tolist())
    assert columns.isfinite().all()
    assert rows.dtype.names[6:11] == ("f_dc_0", "f_dc_1", "f_dc_2", "opacity", "scale_0")
    flip = torch.diag(torch.tensor([1.0, -1.0, -1.0]))
    torch.testing.assert_close(columns[:, :3], splats.positions @ flip)
    torch.testing.assert_close(0.5 + SH_C0 * columns[:, 6:9], splats.colours)
    torch.testing.assert_close(columns[:, 9].sigmoid(), splats.opacities)
    torch.testing.assert_close(columns[:, 10:13].exp(), splats.scales)
    stored, given = (Rotation.from_quat(q.numpy(), scalar_first=True).as_matrix() for q in (columns[:, 13:], rotations))
    np.testing.assert_allclose(stored, flip.numpy() @ given, atol=1e-6)
    bounds = torch.stack(columns[:, :3].aminmax(dim=0)).tolist()
    assert info(tmp_path / "a.ply") == {"kind": "splats", "points": 50, "bounds": bounds, "coloured": True}


def test_info_on_other_programs_files(tmp_path):
    scene = trimesh.Scene()
    scene.add_geometry(trimesh.creation.box(), geom_name="box")
    scene.graph.update("copy", matrix=trimesh.transformations.translation_matrix([3, 0, 0]), geometry="box")
    scene.export(tmp_path / "boxes.glb")
    bounds = [[-0.5, -0.5, -0.5], [3.5, 0.5, 0.5]]
    assert info(tmp_path / "boxes.glb") == {"kind": "mesh", "triangles": 24, "bounds": bounds, "coloured": False}

    (tmp_path / "a.obj").write_text("mtllib lost.mtl\nusemtl a\nv 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0\nf 1/1 2/1 3/1\n")
    bounds = [[0, 0, 0], [1, 1, 0]]
    assert info(tmp_path / "a.obj") == {"kind": "mesh", "triangles": 1, "bounds": bounds, "coloured": False}


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("a.glb", "glTF", "Cannot read"),
        ("a.obj", "# nothing", "no usable geometry"),
        ("a.doc", "", "not in a known 3D format"),
        ("a.gltf", '{"extensionsRequired": ["KHR_draco_mesh_compression"]}', "draco"),
    ],
)
def test_info_refuses_what_it_cannot_read(name, content, complaint, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(SlatworksError, match=complaint):
        info(tmp_path / name)


@pytest.mark.parametrize(
    ("failure", "raised"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space left"), SlatworksError)]
)
def test_a_failed_write_leaves_the_old_file_and_nothing_else(failure, raised, tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(raised), writing(tmp_path / "a") as file:
        file.write(b"half")
        raise failure
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old"}


@pytest.mark.skipif(os.name != "posix", reason="links and modes")
def test_writing_keeps_links_and_permissions(tmp_path):
    (tmp_path / "a").touch(0o600)
    (tmp_path / "link").symlink_to("a")
    with writing(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "a").read_text() == "new"
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600


def test_outputs_are_checked(tmp_path):
    (tmp_path / "folder.glb").mkdir()
    assert check_output(tmp_path / "a.GLB", [".glb"]) == ".glb"
    for name, complaint in [("a.fbx", "Use .glb"), ("lost/a.glb", "no folder"), ("folder.glb", "is a folder")]:
        with pytest.raises(SlatworksError, match=complaint):
            check_output(tmp_path / name, [".glb"])
