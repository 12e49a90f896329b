"""The published architectures: their tensors' names always, and with SLATWORKS_REAL_SIZE=1 their outputs too.

Those take several minutes and about 6 GB. Weights and inputs come from a formula, seeded by each tensor's name.
"""

import math
import os
import zlib

import numpy as np
import pytest
import torch
from goldens import CPU, LOOSE, PUBLISHED, assert_matches, tensors

from slatworks.nets.embeddings import position_embedding
from slatworks.nets.sparse import grid_offsets
from slatworks.nets.trellis import loading
from slatworks.nets.trellis.flows import VoxelLayout

CHECKPOINTS = PUBLISHED["checkpoints"]
opt_in = pytest.mark.skipif(os.environ.get("SLATWORKS_REAL_SIZE") != "1", reason="set SLATWORKS_REAL_SIZE=1")


@pytest.mark.parametrize("stem", CHECKPOINTS)
def test_config_matches_manifest(stem):
    config, manifest = CHECKPOINTS[stem]["config"], CHECKPOINTS[stem]["tensors"]
    blocks = range(config["args"].get("num_blocks", 1))
    expected = {name.replace("*", str(block)): entry for name, entry in manifest.items() for block in blocks}
    network, types = loading.build(config), {torch.float16: "F16", torch.float32: "F32"}
    assert expected == {
        name: f"{types[loading.storage_dtype(network, name, torch.float16)]} {'x'.join(map(str, tensor.shape))}"
        for name, tensor in network.state_dict().items()
    }


def formula(name, shape):
    uniform = 2 * np.random.RandomState(zlib.crc32(name.encode())).random_sample(tuple(shape)) - 1
    if name in ("x", "cond"):
        values = math.sqrt(3) * uniform
    elif name.endswith("bias"):
        values = 0.1 * uniform
    elif name.endswith("gamma") or len(shape) == 1:
        values = 1 + 0.5 * uniform
    else:
        values = uniform * math.sqrt(3 / math.prod(shape[1:]))
    return torch.from_numpy(values).float().half().float()


def real_size(stem):
    """The network with the formula's weights, its arguments, and the golden tensors."""
    config, io = CHECKPOINTS[stem]["config"], tensors(f"real_size/{stem}")
    weights = {name: formula(name, tensor.shape) for name, tensor in loading.build(config).state_dict().items()}
    if "pos_emb" in weights:
        args = config["args"]
        weights["pos_emb"] = position_embedding(grid_offsets(args["resolution"]), args["model_channels"])
    for name in io:
        if name.startswith("check."):
            assert torch.equal(weights[name.removeprefix("check.")].flatten()[:8], io[name])
    return loading.load(config, weights, CPU, torch.float32), config["args"], io


@opt_in
@pytest.mark.parametrize(
    "stem",
    [
        "ss_flow_img_dit_L_16l8_fp16",
        "ss_flow_txt_dit_XL_16l8_fp16",
        "slat_flow_img_dit_L_64l8p2_fp16",
        "slat_flow_txt_dit_XL_64l8p2_fp16",
    ],
)
def test_flow(stem):
    flow, args, io = real_size(stem)
    context = flow.context(formula("cond", (1374 if "_img_" in stem else 77, args["cond_channels"])))
    layout = [VoxelLayout.of(io["coords"], 1)] if "coords" in io else []
    out = flow(formula("x", io["out"].shape), io["t"].item() / 1000, [[context]], *layout)
    assert_matches(out[0], io["out"], LOOSE)


@opt_in
def test_structure_decoder():
    decoder, args, io = real_size("ss_dec_conv3d_16l8_fp16")
    logits = decoder(formula("x", (1, args["latent_channels"], 16, 16, 16)))
    assert_matches(logits[..., ::3, ::3, ::3], io["out_every3"], LOOSE)


def run_on_voxels(stem):
    network, _, io = real_size(stem)
    return network(
        formula("x", (len(io["coords"]), network.input_layer.in_features)), network.windows(io["coords"])
    ), io


@opt_in
def test_latent_encoder():
    (mean, logvar), io = run_on_voxels("slat_enc_swin8_B_64l8_fp16")
    assert_matches(mean, io["mean"], LOOSE)
    assert_matches(logvar, io["logvar"], LOOSE)


@opt_in
def test_gaussian_decoder():
    raw, io = run_on_voxels("slat_dec_gs_swin8_B_64l8gs32_fp16")
    assert_matches(io["coords"][io["rows"]], io["raw_coords"])
    assert_matches(raw[io["rows"]], io["raw"], LOOSE)


@opt_in
def test_mesh_decoder():
    (cubes, raw), io = run_on_voxels("slat_dec_mesh_swin8_B_64l8m256c_fp16")
    assert_matches(cubes[io["rows"]], io["raw_coords"][:, 1:])
    assert_matches(raw[io["rows"]], io["raw"], LOOSE)
