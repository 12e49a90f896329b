"""Outputs of upstream TRELLIS on random weights, in float32. SLATWORKS_GOLDEN names another folder of them."""

import json
import os
from pathlib import Path

import torch
from safetensors.torch import load_file

from slatworks.geometry.splats import SH_C0
from slatworks.models.pipelines import Checkpoint

GOLDEN = Path(os.environ.get("SLATWORKS_GOLDEN", Path(__file__).parent / "golden"))
CPU = torch.device("cpu")

# Of the largest golden value, for each tensor.
TOLERANCE = 2e-5
LOOSE = 1e-4  # for sampled trajectories, exported rows and real-size networks

# The published pipeline files and network configs, and the names, types and shapes of their tensors. In a name,
# "blocks.*" stands for each of the config's `num_blocks`. The text models' files are derived from training configs.
PUBLISHED = json.loads((Path(__file__).parent / "parity" / "published.json").read_text())


def settings(case):
    return json.loads((GOLDEN / f"{case}.json").read_text())


def tensors(case):
    stored = load_file(GOLDEN / f"{case}.io.safetensors")
    return {name: value.float() if value.is_floating_point() else value.long() for name, value in stored.items()}


def network(case, dtype=torch.float32):
    return Checkpoint(str(GOLDEN), case).load(CPU, dtype)


def assert_matches(ours, golden, tolerance=TOLERANCE):
    assert ours.shape == golden.shape
    if golden.is_floating_point():
        assert (ours - golden).abs().max() <= tolerance * golden.abs().max()
    else:
        assert torch.equal(ours, golden)


def assert_splats_match(splats, io, resolution, tolerance=TOLERANCE):
    """Ours are in grid space; the golden ones are in a unit cube about the origin."""
    assert_matches(splats.positions / resolution - 0.5, io["xyz"], tolerance)
    assert_matches(splats.scales / resolution, io["scale"], tolerance)
    assert_matches(splats.rotations, io["rotation"], tolerance)
    assert_matches(splats.opacities[:, None], io["opacity"], tolerance)
    assert_matches((splats.colours - 0.5) / SH_C0, io["f_dc"], tolerance)


def samples(coords):
    """A mask of each sample's rows."""
    return [coords[:, 0] == sample for sample in coords[:, 0].unique()]
