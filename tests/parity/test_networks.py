"""Single operations and networks against upstream TRELLIS's outputs."""

import pytest
import torch
from goldens import LOOSE, assert_matches, assert_splats_match, network, samples, settings, tensors
from scipy.spatial import KDTree
from torch import nn

from slatworks.formats.ply import ply_rows
from slatworks.geometry.frame import Frame
from slatworks.geometry.transforms import splats_to_world
from slatworks.nets import sparse
from slatworks.nets.attention import Partition
from slatworks.nets.embeddings import position_embedding, time_embedding
from slatworks.nets.trellis.flows import VoxelLayout
from slatworks.nets.trellis.slat_vae import CUBES_PER_VOXEL, PointwiseConv, group_norm_
from slatworks.surface.flexicubes import extract


def test_ops():
    io, config = tensors("ops"), settings("ops")
    coords, x = io["coords"], io["x"]

    def with_weights(layer, name):
        layer.load_state_dict({part: io[f"{name}.{part}"] for part in ("weight", "bias")})
        return layer.requires_grad_(False)

    conv3 = with_weights(sparse.SparseConv(x.shape[1], len(io["conv3.bias"])), "conv3")
    assert_matches(conv3(x, sparse.neighbour_table(coords)), io["conv3.out"])
    assert_matches(with_weights(PointwiseConv(x.shape[1], len(io["conv1.bias"])), "conv1")(x), io["conv1.out"])

    halving = sparse.Halving.of(coords)
    assert_matches(halving.coords, io["down.coords"])
    assert_matches(halving.downsample(x), io["down.out"])
    assert_matches(halving.upsample(io["down.out"]), io["up.out"])
    assert_matches(sparse.subdivide(coords), io["subdivide.coords"])

    norm = with_weights(nn.GroupNorm(config["group_norm_groups"], x.shape[1]), "group_norm")
    assert_matches(torch.cat([group_norm_(x[rows], norm) for rows in samples(coords)]), io["group_norm.out"])

    for shift in (0, config["window_size"] // 2):
        out = Partition.of(coords, config["window_size"], shift).attend(io["window.qkv"])
        assert_matches(out, io[f"window.out_shift{shift}"].flatten(1))

    assert_matches(position_embedding(coords[:, 1:], config["position_channels"]), io["position.out"])
    assert_matches(time_embedding(io["time.t"], io["time.out"].shape[1]), io["time.out"])


def test_ss_enc():
    io = tensors("ss_enc")
    mean, logvar = network("ss_enc")(io["x"])
    assert_matches(mean, io["mean"])
    assert_matches(logvar, io["logvar"])


def test_ss_dec():
    io = tensors("ss_dec")
    assert_matches(network("ss_dec")(io["x"]), io["out"])


@pytest.mark.parametrize("case", ["ss_flow", "ss_flow_xl", "slat_flow", "slat_flow_xl"])
def test_flow(case):
    io, flow = tensors(case), network(case)
    count = len(io["t"])
    layout = [VoxelLayout.of(io["coords"], count)] if "coords" in io else []
    owners = io["coords"][:, 0] if layout else torch.arange(count)
    branches = [[flow.context(tokens) for tokens in cond] for cond in (io["cond"], torch.zeros_like(io["cond"]))]
    # Our samples share one time, so the whole batch runs at each sample's.
    out = torch.cat(
        [flow(io["x"], t / 1000, branches, *layout)[:, owners == i] for i, t in enumerate(io["t"].tolist())], 1
    )
    assert_matches(out[0], io["out"])
    assert_matches(out[1], io["out_zero_cond"])


def test_slat_enc():
    io, encoder = tensors("slat_enc"), network("slat_enc")
    mean, logvar = encoder(io["x"], encoder.windows(io["coords"]))
    assert_matches(mean, io["mean"])
    assert_matches(logvar, io["logvar"])


def test_slat_dec_gs():
    io, decoder = tensors("slat_dec_gs"), network("slat_dec_gs")
    windows = decoder.windows(io["coords"])
    assert_matches(decoder(io["x"], windows), io["raw"])
    assert_splats_match(decoder.splats(io["x"], windows), io, decoder.resolution)


def test_slat_dec_gs_ply_rows():
    io, decoder = tensors("slat_dec_gs"), network("slat_dec_gs")
    splats = decoder.splats(io["x"], decoder.windows(io["coords"]))
    golden = io["ply_rows"]
    rows = ply_rows(splats_to_world(splats, Frame((-0.5, -0.5, 0.5), 1 / decoder.resolution)))[: len(golden)]
    rows[:, -4:] *= (rows[:, -4:] * golden[:, -4:]).sum(1, keepdim=True).sign()  # a quaternion's sign is free
    assert_matches(rows, golden, LOOSE)


def face_set(faces):
    return {min((a, b, c), (b, c, a), (c, a, b)) for a, b, c in faces.tolist()}


def test_slat_dec_mesh():
    io, decoder = tensors("slat_dec_mesh"), network("slat_dec_mesh")
    resolution = CUBES_PER_VOXEL * decoder.resolution
    for sample, (rows, cube_rows) in enumerate(zip(samples(io["coords"]), samples(io["raw_coords"]), strict=True)):
        cubes, raw = decoder(io["x"][rows], decoder.windows(io["coords"][rows]))
        assert_matches(cubes, io["raw_coords"][cube_rows, 1:])
        assert_matches(raw, io["raw"][cube_rows])

        surface = extract(cubes, raw, resolution)
        ours = [surface.vertices / resolution - 0.5, surface.attributes]
        golden = [io[f"vertices{sample}"], io[f"attrs{sample}"]]
        partners = torch.from_numpy(KDTree(torch.cat(golden, 1)).query(torch.cat(ours, 1))[1])
        assert sorted(partners.tolist()) == list(range(len(golden[0])))
        for values, expected in zip(ours, golden, strict=True):
            assert_matches(values, expected[partners])
        faces, expected = face_set(partners[surface.faces]), face_set(io[f"faces{sample}"])
        assert len(faces) == len(expected)
        assert len(faces - expected) <= 0.005 * len(expected)  # some quads' diagonals are near ties
