"""FlexiCubes (Shen et al. 2023) as TRELLIS uses it at inference, on a sparse grid of any shape.

Work and memory follow the number of decoded cubes, not the grid's volume. No scatter writes one row twice, so
results are repeatable on every device. Shapes: M counts decoded cubes, S surface cubes and V vertices.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from slatworks.surface.tables import CORNERS, EDGES, tables

# The raw channels of a cube. Those for corners are [8], [8, 3] and [8, 6].
DISTANCE, DISPLACEMENT, ATTRIBUTES = slice(0, 8), slice(8, 32), slice(53, 101)
BETA, ALPHA, GAMMA = slice(32, 44), slice(44, 52), 52


class Surface(NamedTuple):
    vertices: Tensor  # [V, 3] in cubes, from the grid's corner
    faces: Tensor  # [F, 3] int64, counter-clockwise from outside
    attributes: Tensor  # [V, 6] in (0, 1): sRGB, then a normal map


class _Grid:
    """Numbers a grid's points in (x, y, z) order. A cube has the key of its lowest corner.

    A step off the grid from a cube gives a key that is no cube's, so neighbours need no test of bounds.
    """

    def __init__(self, shape: tuple[int, int, int], device: torch.device) -> None:
        self.shape = torch.tensor(shape, device=device)
        self.strides = torch.tensor([(shape[1] + 1) * (shape[2] + 1), shape[2] + 1, 1], device=device)
        self.corners = self.keys(torch.tensor(CORNERS, device=device))

    def keys(self, indices: Tensor) -> Tensor:
        return (indices * self.strides).sum(-1)

    def indices(self, keys: Tensor) -> Tensor:
        return keys[:, None] // self.strides % (self.shape + 1)

    def cubes_around(self, points: Tensor) -> Tensor:
        keys = (points[:, None] - self.corners).unique()
        return keys[(self.indices(keys) < self.shape).all(1)]


def extract(cubes: Tensor, raw: Tensor, resolution: int, shape: tuple[int, int, int] | None = None) -> Surface:
    """The surface described by the decoder's values `raw` [M, 101] at the distinct `cubes` [M, 3].

    `resolution` counts the cubes along one window's side, which is the unit of distance. `shape` is the grid's
    extent in cubes, by default one window. The surface may pass through cubes that were not decoded, and is open
    where it meets the grid's boundary.
    """
    grid = _Grid(shape or (resolution, resolution, resolution), raw.device)
    decoded = grid.keys(cubes)
    points, distance, values = _point_fields(grid, decoded, raw, resolution)

    surface = grid.cubes_around(points[distance[:-1] < 0])
    corners = _find(points, surface[:, None] + grid.corners)
    cases = ((distance[corners] < 0) * 2 ** torch.arange(8, device=raw.device)).sum(1)
    crossed = cases != 255
    surface, corners, cases = surface[crossed], corners[crossed], cases[crossed]

    decoded, order = decoded.sort()
    rows = _find(decoded, surface)
    weights = raw.new_zeros(len(surface), GAMMA + 1)  # zeros activate to the values of a cube that was not decoded
    weights[rows >= 0] = raw[order[rows[rows >= 0]], : GAMMA + 1]
    alpha, beta = 1 + 0.99 * weights[:, ALPHA].tanh(), 1 + 0.99 * weights[:, BETA].tanh()
    gamma = 0.005 + 0.99 * weights[:, GAMMA].sigmoid()

    patches = tables().patches.to(raw.device)[_disambiguated(grid, surface, cases)]
    counts = patches.amax(1) + 1
    owners = torch.repeat_interleave(counts)  # [V] each vertex's cube
    edge_vertices = torch.where(patches < 0, -1, patches + (counts.cumsum(0) - counts)[:, None])

    blended = _blend_crossings(edge_vertices, len(owners), corners, distance[corners] * alpha, beta, values)
    faces = _triangles(_quads(grid, surface, edge_vertices, cases), gamma[owners])
    return Surface(blended[:, :3] + grid.indices(surface)[owners], faces, blended[:, 3:])


def _find(ordered: Tensor, keys: Tensor) -> Tensor:
    """Where each key is in `ordered`, or −1."""
    rows = torch.searchsorted(ordered, keys).clamp(max=len(ordered) - 1)
    return torch.where(ordered[rows] == keys, rows, -1)


def _point_fields(grid: _Grid, decoded: Tensor, raw: Tensor, resolution: int) -> tuple[Tensor, Tensor, Tensor]:
    """The keys [P] of the points that decoded cubes touch, their distances, and their displacements and attributes.

    Distances [P + 1] and the rest [P + 1, 9] end with the values of every other point, which row −1 thus finds.
    """
    points, rows = (decoded[:, None] + grid.corners).unique(return_inverse=True)
    displacements, attributes = raw[:, DISPLACEMENT].unflatten(1, (8, 3)), raw[:, ATTRIBUTES].unflatten(1, (8, 6))
    distances = raw[:, DISTANCE, None] - 1 / resolution
    sums, counts = raw.new_zeros(len(points) + 1, 10), raw.new_zeros(len(points) + 1, 1)
    for c in range(8):
        sums.index_add_(0, rows[:, c], torch.cat([distances[:, c], displacements[:, c], attributes[:, c]], dim=1))
        counts[rows[:, c]] += 1
    sums[-1, 0] = counts[-1] = 1
    means = sums.div_(counts)
    return points, means[:, 0], torch.cat([means[:, 1:4].tanh() / 2, means[:, 4:].sigmoid()], dim=1)


def _disambiguated(grid: _Grid, surface: Tensor, cases: Tensor) -> Tensor:
    """Two suspect cubes on one ambiguous face would join their vertices by a non-manifold edge, so both invert."""
    steps = grid.keys(tables().suspect.to(cases.device))[cases]
    across = _find(surface, surface + steps)
    return torch.where((steps != 0) & (across >= 0) & (steps[across] != 0), 255 - cases, cases)


def _blend_crossings(
    edge_vertices: Tensor, count: int, corners: Tensor, distances: Tensor, beta: Tensor, values: Tensor
) -> Tensor:
    """[V, 9]: each vertex's place within its cube and its attributes, the β-weighted mean of its edges' crossings."""
    offsets = torch.nn.functional.pad(values.new_tensor(CORNERS), (0, 6))
    sums, totals = values.new_zeros(count, 9), values.new_zeros(count, 1)
    for edge, (a, b) in enumerate(EDGES):
        cube = (edge_vertices[:, edge] >= 0).nonzero()[:, 0]
        s_a, s_b, weight = distances[cube, a, None], distances[cube, b, None], beta[cube, edge, None]
        at_a, at_b = values[corners[cube, a]] + offsets[a], values[corners[cube, b]] + offsets[b]
        sums.index_add_(0, edge_vertices[cube, edge], weight * at_a.lerp(at_b, s_a / (s_a - s_b)))
        totals.index_add_(0, edge_vertices[cube, edge], weight)
    return sums / totals


def _quads(grid: _Grid, surface: Tensor, edge_vertices: Tensor, cases: Tensor) -> Tensor:
    """[Q, 4]: the vertices around each crossed grid edge that four cubes share, wound to face outwards."""
    edge_between = {frozenset(ends): edge for edge, ends in enumerate(EDGES)}
    quads = []
    for along, u, v in [(1, 2, 4), (2, 1, 4), (4, 1, 2)]:  # axes, as the bits of a corner's number
        # The four cubes, in key order, have the edge at these corners. Find it from the last.
        starts = [u | v, u, v, 0]
        edges = [edge_between[frozenset((start, start | along))] for start in starts]
        last = (edge_vertices[:, edges[-1]] >= 0).nonzero()[:, 0]
        around = _find(surface, surface[last, None] - grid.corners[starts])
        around = around[(around >= 0).all(1)]
        vertices = edge_vertices[around, around.new_tensor(edges)]
        starts_inside = (cases[around[:, -1:]] & 1 << EDGES[edges[-1]][0]) != 0
        quads.append(torch.where(starts_inside, vertices[:, [2, 3, 1, 0]], vertices[:, [0, 1, 3, 2]]))
    return torch.cat(quads)


def _triangles(quads: Tensor, gamma: Tensor) -> Tensor:
    """Split each quad along the diagonal whose ends have the greater product of γ."""
    g = gamma[quads]
    first = g[:, 0] * g[:, 2] > g[:, 1] * g[:, 3]
    return torch.where(first[:, None], quads[:, [0, 1, 2, 0, 2, 3]], quads[:, [0, 1, 3, 3, 1, 2]]).reshape(-1, 3)
