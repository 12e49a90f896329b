"""Properties of mesh extraction. `parity` compares it with upstream."""

import pytest
import torch
import trimesh

from slatworks.surface.flexicubes import extract
from slatworks.surface.tables import CORNERS, tables


def noise(shape, seed):
    """Random values on most cubes of a grid, but none on its outer layer."""
    generator = torch.Generator().manual_seed(seed)
    cubes = torch.cartesian_prod(*(torch.arange(1, extent - 1) for extent in shape))
    cubes = cubes[torch.randperm(len(cubes), generator=generator)[: len(cubes) * 2 // 3]]
    return cubes, torch.randn(len(cubes), 101, generator=generator)


def test_tables_have_the_published_counts():
    assert (tables().suspect != 0).any(1).sum() == 36
    assert (tables().patches.amax(1) + 1).bincount().tolist() == [2, 162, 82, 8, 2]


@pytest.mark.parametrize("seed", range(6))
def test_any_field_inside_the_grid_gives_a_closed_outward_surface(seed):
    shape = (12 - seed, 5 + seed, 7)
    vertices, faces, _ = extract(*noise(shape, seed), 8, shape)
    edges = faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2).tolist()
    assert sorted(edges) == sorted([b, a] for a, b in edges)
    assert faces.unique().tolist() == list(range(len(vertices)))
    assert trimesh.Trimesh(vertices, faces, process=False).volume > 0


def test_a_surface_does_not_depend_on_its_place_in_a_vast_grid():
    cubes, raw = noise((6, 6, 6), 0)
    shift = torch.tensor([900, 70, 5])
    here, there = extract(cubes, raw, 6), extract(cubes + shift, raw, 6, (100_000, 30_000, 256))
    assert torch.equal(here.faces, there.faces)
    torch.testing.assert_close(here.vertices + shift, there.vertices)


def test_a_plane_lies_where_its_distance_is_zero_and_is_open_at_the_boundary():
    cubes = torch.cartesian_prod(torch.arange(5), torch.arange(3), torch.arange(4))
    raw = torch.zeros(len(cubes), 101)
    raw[:, :8] = cubes[:, 2:] + torch.tensor(CORNERS)[:, 2] - 1.25 + 1 / 4
    vertices, faces, attributes = extract(cubes, raw, 4, (5, 3, 4))
    torch.testing.assert_close(vertices, cubes[cubes[:, 2] == 1] + torch.tensor([0.5, 0.5, 0.25]))
    assert len(faces) == 2 * 4 * 2
    assert (attributes == 0.5).all()


@pytest.mark.parametrize("count", [0, 3])
def test_nothing_inside_gives_no_surface(count):
    vertices, faces, attributes = extract(torch.eye(3).long()[:count], torch.ones(count, 101), 4)
    assert (vertices.shape, faces.shape, attributes.shape) == ((0, 3), (0, 3), (0, 6))
