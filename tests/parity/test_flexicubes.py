"""Mesh extraction against upstream TRELLIS's outputs."""

import numpy as np
import pytest
from goldens import TOLERANCE, samples, settings, tensors
from scipy.spatial import KDTree

from slatworks.surface.flexicubes import extract


def sorted_faces(faces):
    """Order is free, and so is the vertex that a face starts from; its winding is not."""
    return sorted(min((a, b, c), (b, c, a), (c, a, b)) for a, b, c in faces.tolist())


@pytest.mark.parametrize("case", ["flexicubes_smooth", "flexicubes_noisy"])
def test_flexicubes(case):
    resolution, io = settings(case)["resolution"], tensors(case)
    for sample, rows in enumerate(samples(io["coords"])):
        surface = extract(io["coords"][rows, 1:], io["raw"][rows], resolution)
        ours = [surface.vertices.numpy() / resolution - 0.5, surface.attributes.numpy()]
        golden = [io[f"vertices{sample}"].numpy(), io[f"attrs{sample}"].numpy()]

        _, partners = KDTree(np.hstack(golden)).query(np.hstack(ours))
        assert sorted(partners) == list(range(len(golden[0])))
        for values, expected in zip(ours, golden, strict=True):
            assert np.abs(values - expected[partners]).max() <= TOLERANCE * np.abs(expected).max()
        assert sorted_faces(partners[surface.faces.numpy()]) == sorted_faces(io[f"faces{sample}"])
