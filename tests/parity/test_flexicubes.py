"""Mesh extraction against upstream TRELLIS's outputs."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file
from scipy.spatial import KDTree

from slatworks.surface.flexicubes import extract

GOLDEN = Path(os.environ.get("SLATWORKS_GOLDEN", Path(__file__).parents[1] / "golden"))


def sorted_faces(faces):
    """Order is free, and so is the vertex that a face starts from; its winding is not."""
    return sorted(min((a, b, c), (b, c, a), (c, a, b)) for a, b, c in faces.tolist())


@pytest.mark.parametrize("case", ["flexicubes_smooth", "flexicubes_noisy"])
def test_flexicubes(case):
    resolution = json.loads((GOLDEN / f"{case}.json").read_text())["resolution"]
    io = load_file(GOLDEN / f"{case}.io.safetensors")
    for sample in io["coords"][:, 0].unique().tolist():
        rows = io["coords"][:, 0] == sample
        surface = extract(io["coords"][rows, 1:].long(), io["raw"][rows].float(), resolution)
        ours = [surface.vertices.numpy() / resolution - 0.5, surface.attributes.numpy()]
        golden = [io[f"vertices{sample}"].numpy(), io[f"attrs{sample}"].numpy()]

        _, partners = KDTree(np.hstack(golden)).query(np.hstack(ours))
        assert sorted(partners) == list(range(len(golden[0])))
        for values, expected in zip(ours, golden, strict=True):
            assert np.abs(values - expected[partners]).max() <= 2e-5 * np.abs(expected).max()
        assert sorted_faces(partners[surface.faces.numpy()]) == sorted_faces(io[f"faces{sample}"])
