"""Ray casting and mesh pictures, on shapes whose answers can be worked out by hand."""

import math
import sys

import pytest
import torch

from slatworks.errors import SlatworksError
from slatworks.geometry.camera import Camera
from slatworks.geometry.mesh import Mesh
from slatworks.rendering.mesh import RayCaster, render_mesh

SQUARE = torch.tensor([[-1.0, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]])
FACES = torch.tensor([[0, 1, 2], [0, 2, 3]])


def test_rays_report_the_nearest_face_from_either_side():
    vertices, faces = torch.cat([SQUARE, SQUARE + torch.tensor([0, 0, 1])]), torch.cat([FACES, FACES + 4])
    origins = torch.tensor([[0.5, -0.25, -3], [-0.5, 0.25, 0.5], [2, 0, -3], [0, 0, 2]])
    hits = RayCaster(vertices, faces).cast(origins, torch.tensor([0, 0, 2.0]))
    assert hits.faces.tolist() == [0, 3, -1, -1]
    assert hits.distances.tolist() == pytest.approx([1.5, 0.25, math.inf, math.inf])
    points = (hits.barycentrics[..., None] * vertices[faces[hits.faces]]).sum(1)
    torch.testing.assert_close(points, torch.tensor([[0.5, -0.25, 0], [-0.5, 0.25, 1], [0, 0, 0], [0, 0, 0]]))


@pytest.mark.parametrize("orthographic", [False, True])
@pytest.mark.parametrize("unit", [1e-4, 1.0, 1e5])
def test_a_square_has_its_place_its_colours_and_soft_edges(orthographic, unit):
    focal = 4.25 / unit if orthographic else 4.25 * 3  # the square spans 8½ pixels
    camera = Camera((focal, focal, 8.0, 6.0), (16, 12), orthographic).looking_at(torch.zeros(3), 0, 0, 3 * unit)
    picture = render_mesh(Mesh(SQUARE * unit, FACES, (SQUARE + 1) / 2), camera, supersampling=4)
    x, y = torch.arange(16) + 0.5 - 8, 6 - torch.arange(12)[:, None] - 0.5
    alpha = (4.75 - x.abs()).clamp(0, 1) * (4.75 - y.abs()).clamp(0, 1)
    torch.testing.assert_close(picture[..., 3], alpha)
    torch.testing.assert_close(picture[..., 2], alpha / 2)  # premultiplied
    torch.testing.assert_close(picture[..., 0][alpha == 1], (x / 8.5 + 0.5).expand(12, 16)[alpha == 1])
    torch.testing.assert_close(picture[..., 1][alpha == 1], (y / 8.5 + 0.5).expand(12, 16)[alpha == 1])


def test_an_empty_mesh_gives_a_clear_picture():
    picture = render_mesh(Mesh(SQUARE[:0], FACES[:0], SQUARE[:0]), Camera.from_fov(40, (5, 4)))
    assert torch.equal(picture, torch.zeros(4, 5, 4))


def test_no_rays_give_no_hits():
    assert RayCaster(SQUARE, FACES).cast(SQUARE[:0], SQUARE[:0]).barycentrics.shape == (0, 3)


def test_faces_past_the_vertices_are_refused():
    with pytest.raises(SlatworksError, match="do not exist"):
        RayCaster(SQUARE, FACES + 1)


def test_a_missing_embreex_is_a_clear_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "embreex.mesh_construction", None)
    with pytest.raises(SlatworksError, match="embreex"):
        RayCaster(SQUARE, FACES)
