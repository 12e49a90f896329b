"""Sorting footprints into small square tiles of the screen, and dealing them out front to back in dense blocks.

Sorting (splat, tile) pairs is several times less work than sorting (splat, pixel) pairs, and what follows is then
arithmetic on dense arrays, with few gathers.
"""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor

from slatworks.rendering.footprints import fall

TILE = 4  # pixels along a tile's side
LAYERS = 32  # splats that a tile takes between checks of whether it is opaque
SLAB = 1 << 22  # about the most (splat, tile) pairs that are sorted at once


def pair_chunk(device: torch.device) -> int:
    """(Splat, tile) pairs to blend at once: a CPU wants them in its cache, an accelerator wants few launches."""
    return 1 << 14 if device.type == "cpu" else 1 << 19


def splat_chunk(device: torch.device) -> int:
    """Splats to project at once. Each needs less memory than a pair does."""
    return 4 * pair_chunk(device)


def tile_counts(size: tuple[int, int]) -> tuple[int, int]:
    """Columns and rows of tiles that cover a picture of this width and height."""
    return -(-size[0] // TILE), -(-size[1] // TILE)


def untile(values: Tensor, size: tuple[int, int]) -> Tensor:
    """[tiles, C, TILE²] → [height, width, C]."""
    columns, rows = tile_counts(size)
    picture = values.view(rows, columns, -1, TILE, TILE).permute(0, 3, 1, 4, 2).reshape(rows * TILE, columns * TILE, -1)
    return picture[: size[1], : size[0]]


def tile(picture: Tensor) -> Tensor:
    """[height, width, C] → [tiles, C, TILE²], with zeros past the picture's edges."""
    height, width, channels = picture.shape
    padded = torch.nn.functional.pad(picture, (0, 0, 0, -width % TILE, 0, -height % TILE))
    return padded.unfold(0, TILE, TILE).unfold(1, TILE, TILE).reshape(-1, channels, TILE * TILE)


def deal(footprints: Tensor, size: tuple[int, int], active: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield distinct tiles [T] and the next splats [T, K] to touch each. Short rows are padded with the index N.

    `footprints` is [7, N]. The caller clears `active` [tiles] between blocks as tiles turn opaque; they get no more.
    """
    chunk = pair_chunk(footprints.device)
    for tiles, splats in _slabs(footprints, size):
        tiles, order = tiles.sort(stable=True)
        splats = torch.cat([splats.index_select(0, order), splats.new_full((1,), footprints.shape[1])])
        bounds = torch.searchsorted(tiles, torch.arange(len(active) + 1).to(tiles))
        starts, ends = bounds[:-1], bounds[1:]
        while len(waiting := (active & (starts < ends)).nonzero()[:, 0]):
            # The last few tiles can be very deep, so they take more layers at a time.
            layers = min(max(LAYERS, chunk // 2 // len(waiting)), int((ends - starts)[waiting].max()))
            steps = torch.arange(layers, device=tiles.device)
            for some in waiting.split(max(1, chunk // layers)):
                places = starts[some, None] + steps
                yield some, splats[places.masked_fill_(places >= ends[some, None], -1)]
            starts = starts + layers


def _slabs(footprints: Tensor, size: tuple[int, int]) -> Iterator[tuple[Tensor, Tensor]]:
    """The tiles and splats [P] of all touching pairs, nearest splat first, in slabs of depth of about SLAB pairs."""
    x, y, shear, a, c, level, depth = footprints
    radius = (2 * fall(level)).sqrt_()  # in deviations; NaN, which fails every test below, if too faint
    half_width, half_height = radius * (1 / a + shear * shear / c).sqrt_(), radius * c.rsqrt()
    columns = _span(x - half_width, x + half_width, size[0])[1]
    top, rows = _span(y - half_height, y + half_height, size[1])
    boxes = (columns * rows * depth.sign().clamp_(min=0)).nan_to_num_(0)
    drawn = boxes.nonzero()[:, 0]
    # Positive floats sort as their bits do, and integers sort ten times faster.
    drawn = drawn.index_select(0, depth.index_select(0, drawn).view(torch.int32).sort(stable=True).indices)
    if not len(drawn):
        return
    slabs = boxes.index_select(0, drawn).long().cumsum(0) // SLAB
    cuts = [0, *(slabs.diff().nonzero()[:, 0] + 1).tolist(), len(drawn)]
    ellipses = torch.stack([x, y, shear, radius * a.rsqrt(), half_width, half_height, top, rows])
    for start, end in pairwise(cuts):
        pairs = [_touching(ellipses, splats, size) for splats in drawn[start:end].split(splat_chunk(drawn.device))]
        yield torch.cat([tiles for tiles, _ in pairs]), torch.cat([splats for _, splats in pairs])


def _touching(ellipses: Tensor, splats: Tensor, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """The pairs of some splats, in their order: each row of tiles that an ellipse crosses, then its run in that row."""
    top, rows = ellipses[6:].index_select(1, splats)
    owner, row = _runs(top.int(), rows.int())
    splats = splats.int().index_select(0, owner)
    x, y, shear, half_chord, half_width, half_height = ellipses[:6].index_select(1, splats)
    # Heights are in half-heights from the centre. At height h the chord is x + lean·h ± half_chord·√(1 − h²).
    lean = shear * half_height
    upper = (row * TILE + 0.5 - y) / half_height
    lower = upper + (TILE - 1) / half_height
    widest = lean / half_width
    left, right = (-widest).clamp_(upper, lower), widest.clamp_(upper, lower)
    first, count = _span(
        x + lean * left - half_chord * (1 - left * left).clamp_(min=0).sqrt_(),
        x + lean * right + half_chord * (1 - right * right).clamp_(min=0).sqrt_(),
        size[0],
    )
    owner, tiles = _runs(row * tile_counts(size)[0] + first.int(), count.int())
    return tiles, splats.index_select(0, owner)


def _span(low: Tensor, high: Tensor, pixels: int) -> tuple[Tensor, Tensor]:
    """The first tile, and the number of tiles, that hold the pixel centres from `low` to `high` along one axis."""
    low, high = (low - 0.5).ceil_().clamp_(0, pixels), (high - 0.5).floor_().clamp_(-1, pixels - 1)
    first = (low / TILE).floor_()
    return first, ((high / TILE).floor_() - first + 1) * (high - low + 1).clamp_(0, 1)


def _runs(firsts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Spell out runs of consecutive integers: for each integer its run's index, and itself. All int32."""
    owner = torch.repeat_interleave(counts)
    offsets = firsts + counts - counts.cumsum(0, dtype=torch.int32)
    return owner, offsets.index_select(0, owner) + torch.arange(len(owner), dtype=torch.int32, device=owner.device)
