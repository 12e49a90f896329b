"""Front-to-back alpha blending of footprints, and its derivative, one dense block at a time.

A block is T tiles with K splats each. Its arrays are [P, T, K], where P = TILE² counts the pixels of a tile.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from slatworks.rendering.footprints import fall
from slatworks.rendering.tiles import TILE, deal, tile, tile_counts, untile

MAX_ALPHA = 0.99
MIN_TRANSMITTANCE = 1e-4  # a pixel takes no splat that would leave it less, nor any behind that one


@dataclass(frozen=True)
class Trace:
    """What the footprints' gradient needs of a block, beyond its weights."""

    odds: Tensor  # [P, T, K] alpha / (1 − alpha)
    dx: Tensor  # [T, K] from each splat's centre to its tile's
    dy: Tensor
    peak: Tensor  # [] the highest log alpha that any of the splats can reach


@dataclass(frozen=True)
class Block:
    tiles: Tensor  # [T] distinct
    splats: Tensor  # [T, K] nearest first; the index N is padding, of weight 0
    weights: Tensor  # [P, T, K] alpha times the transmittance in front
    trace: Trace | None


def blend(footprints: Tensor, size: tuple[int, int], trace: bool = False) -> Iterator[Block]:
    """The blocks of footprints [7, N], front to back. A tile appears in no more once all its pixels are opaque."""
    faint = footprints.new_tensor([0, 0, 0, 0, 0, -100])  # stands for the padding
    table, columns = torch.cat([footprints[:6], faint[:, None]], dim=1), tile_counts(size)[0]
    basis = _monomials(footprints) * footprints.new_tensor([-0.5, -1, -1, -0.5, 1, -0.5]) / math.log(2)
    transmittance = tile(footprints.new_ones(size[1], size[0], 1))[:, 0].T.contiguous()  # [P, tiles]
    active = footprints.new_ones(transmittance.shape[1], dtype=torch.bool)
    for tiles, splats in deal(footprints, size, active):
        x, y, shear, a, c, level = _gather(table, splats)
        dx, dy = (tiles[:, None] % columns + 0.5) * TILE - x, (tiles[:, None] // columns + 0.5) * TILE - y
        # log(alpha / the footprint's alpha at its edge) is a quadratic over the tile's pixels.
        drop = fall(level)
        u = dx - shear * dy
        au, cy, sa = a * u, c * dy, shear * a
        quadratic = torch.stack([au * u + cy * dy - 2 * drop, au, cy - shear * au, a, sa, shear * sa + c])
        alpha = torch.threshold_(basis @ quadratic.flatten(1), 0, -math.inf).exp2_().view(-1, *splats.shape)
        alpha.mul_((level - drop).exp_()).clamp_(max=MAX_ALPHA)
        behind = 1 - alpha
        odds = alpha.div_(behind)
        behind[..., 0] *= transmittance.index_select(1, tiles)
        torch.threshold_(behind.cumprod_(2), MIN_TRANSMITTANCE, 0)
        transmittance[:, tiles] = behind[..., -1]
        active[tiles] = behind[..., -1].amax(0) > 0
        yield Block(tiles, splats, behind.mul_(odds), Trace(odds, dx, dy, level.max()) if trace else None)


def paint(blocks: Iterable[Block], colours: Tensor, size: tuple[int, int]) -> Tensor:
    """Premultiplied RGBA [height, width, 4] from colours [N, 3]."""
    palette = _palette(colours)
    picture = colours.new_zeros(math.prod(tile_counts(size)), 4, TILE * TILE)
    for block in blocks:
        painted = _gather(palette, block.splats).transpose(0, 1) @ block.weights.permute(1, 2, 0)
        picture.index_add_(0, block.tiles, painted)
    return untile(picture, size).contiguous()


def collect(blocks: Iterable[Block], picture: Tensor, count: int) -> Tensor:
    """The transpose of painting: each splat's weighted sum [N, C] of a picture [height, width, C]."""
    tiled = tile(picture)
    sums = picture.new_zeros(picture.shape[2], count + 1)
    for block in blocks:
        _scatter(
            sums, block.splats, (tiled.index_select(0, block.tiles) @ block.weights.transpose(0, 1)).transpose(0, 1)
        )
    return sums[:, :-1].T


def footprint_gradient(
    blocks: Sequence[Block], footprints: Tensor, colours: Tensor, gradient: Tensor
) -> tuple[Tensor, Tensor]:
    """From the picture's gradient [height, width, 4]: the splats [M] it reaches, and their footprints' [6, M].

    With g a splat's RGBA dotted with its pixel's gradient, ∂/∂(log alpha) = weight·g − odds·Σ weight·g over the splats
    behind. Since log alpha is quadratic in the pixel's position, a splat needs only six moments of that derivative.
    """
    monomials, palette = _monomials(footprints), _palette(colours)
    tiled = tile(gradient).transpose(1, 2).contiguous()
    further = gradient.new_zeros(TILE * TILE, len(tiled))  # Σ weight·g over the blocks done so far
    moments = gradient.new_zeros(6, len(colours) + 1)
    for block in reversed(blocks):
        assert block.trace is not None
        odds, dx, dy = block.trace.odds, block.trace.dx, block.trace.dy
        g = tiled.index_select(0, block.tiles) @ _gather(palette, block.splats).transpose(0, 1)
        own = block.weights * g.transpose(0, 1)
        so_far = own.cumsum(2)
        total = so_far[..., -1] + further.index_select(1, block.tiles)
        further[:, block.tiles] = total
        own.addcmul_(odds, so_far.sub_(total[..., None]))
        if block.trace.peak > math.log(MAX_ALPHA):
            own.masked_fill_(odds > MAX_ALPHA / (1 - MAX_ALPHA) - 1e-3, 0)  # the clamp passes no gradient
        local = (monomials.T @ own.flatten(1)).view(6, *block.splats.shape)
        # Move the moments from the tile's centre to the splat's.
        m, mx, my, mxx, mxy, myy = local
        moved_x, moved_y = mx.addcmul(dx, m), my.addcmul(dy, m)
        mxx.addcmul_(dx, mx + moved_x)
        mxy.addcmul_(dx, my).addcmul_(dy, moved_x)
        myy.addcmul_(dy, my + moved_y)
        local[1], local[2] = moved_x, moved_y
        _scatter(moments, block.splats, local)
    reached = moments[:, :-1].abs().amax(0).nonzero()[:, 0]
    m, mx, my, mxx, mxy, myy = moments.index_select(1, reached)
    shear, a, c = footprints[2:5].index_select(1, reached)
    by_x, muy = a * (mx - shear * my), mxy - shear * myy
    return reached, torch.stack([by_x, c * my - shear * by_x, a * muy, (shear * (mxy + muy) - mxx) / 2, -myy / 2, m])


def _palette(colours: Tensor) -> Tensor:
    """RGBA [4, N + 1], alpha being 1."""
    palette = colours.new_ones(4, len(colours) + 1)
    palette[:3, :-1] = colours.T
    return palette


def _monomials(like: Tensor) -> Tensor:
    """[P, 6]: 1, x, y, x², xy and y² of each pixel's offset from its tile's centre."""
    steps = torch.arange(TILE).to(like) - (TILE - 1) / 2
    y, x = torch.cartesian_prod(steps, steps).T
    return torch.stack([torch.ones_like(x), x, y, x * x, x * y, y * y], dim=1)


def _gather(table: Tensor, splats: Tensor) -> Tensor:
    return table.index_select(1, splats.flatten()).view(-1, *splats.shape)


def _scatter(table: Tensor, splats: Tensor, values: Tensor) -> None:
    table.scatter_add_(1, splats.flatten().long().expand(len(table), -1), values.flatten(1))
