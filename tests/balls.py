"""A model whose decoders can be worked out by hand, and assets for it: solid, coloured balls."""

from collections import Counter

import torch

from slatworks.geometry.asset import Asset
from slatworks.geometry.frame import Frame
from slatworks.geometry.splats import Splats
from slatworks.models.base import Model
from slatworks.surface.tables import CORNERS

RESOLUTION = 16
FRAME = Frame((-8.0, -1.0, 4.0), 0.5)
RED, BLUE = (0.9, 0.1, 0.1), (0.1, 0.2, 0.8)


def balls(*specifications, size=(2, 1), **fields):
    """Each ball is (centre, radius, colour), in grid space. A voxel's latent is its colour, its offset from its
    ball's centre, that ball's radius and a spare channel."""
    grid = torch.cartesian_prod(*(torch.arange(windows * RESOLUTION) for windows in (*size, 1)))
    latents = torch.zeros(len(grid), 8)
    for centre, radius, colour in specifications:
        offsets = grid + 0.5 - torch.tensor(centre)
        near = offsets.norm(dim=1) < radius + 1.5
        latents[near, :3], latents[near, 3:6], latents[near, 6] = torch.tensor(colour), offsets[near], radius
    kept = latents[:, 6] > 0
    return Asset(grid[kept], latents[kept], size, RESOLUTION, FRAME, "balls-1", "balls", **fields)


def two_balls(**fields):
    """A red ball in the west and a smaller blue one in the east."""
    return balls(((7.0, 8.0, 8.0), 5.0, RED), ((25.0, 8.0, 6.0), 3.0, BLUE), **fields)


class BallModel(Model):
    """Decodes `balls`. With `drift`, distances grow by that many voxels from a window's west side to its east, so
    that overlapping windows disagree."""

    name, latent_space, device = "balls", "balls-1", torch.device("cpu")
    resolution, cubes_per_voxel = RESOLUTION, 2

    def __init__(self, drift=0.0):
        self.drift, self.calls = drift, Counter()

    def splat_decoder(self, voxels):
        """Two splats for each voxel, longest along the grid's z."""
        assert voxels.min() >= 0 and voxels.max() < RESOLUTION

        def decode(latents):
            self.calls["splat_decoder"] += 1
            latents, count = latents.repeat_interleave(2, 0), 2 * len(latents)
            positions = (voxels[:, None] + torch.tensor([[0.5, 0.5, 0.25], [0.5, 0.5, 0.75]])).flatten(0, 1)
            inside = latents[:, 6] - latents[:, 3:6].norm(dim=1)
            return Splats(
                positions + latents[:, 7:].sin(),
                torch.tensor([0.35, 0.4, 0.45]).repeat(count, 1),
                torch.tensor([1.0, 0.0, 0.0, 0.0]).repeat(count, 1),
                (4 * inside).sigmoid(),
                latents[:, :3],
            )

        return decode

    def decode_cubes(self, voxels, latents):
        assert voxels.min() >= 0 and voxels.max() < RESOLUTION
        self.calls["mesh_decoder"] += 1
        corners = torch.tensor(CORNERS)
        cubes = (2 * voxels[:, None] + corners).flatten(0, 1)
        offsets = (latents[:, None, 3:6] - 0.5 + corners / 2).flatten(0, 1)[:, None] + corners / 2
        latents = latents.repeat_interleave(8, 0)
        drift = self.drift * ((cubes[:, :1] + corners[:, 0]) / (2 * RESOLUTION) - 0.5)
        raw = torch.zeros(len(cubes), 101)
        raw[:, :8] = (offsets.norm(dim=2) - latents[:, 6:7] + drift + 0.5) / RESOLUTION  # 0.5 is the decoder's bias
        raw[:, 53:] = torch.nn.functional.pad(latents[:, :3].logit(), (0, 3)).repeat(1, 8)
        return cubes, raw


BallModel.__abstractmethods__ = frozenset()  # it only decodes
