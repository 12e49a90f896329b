"""mini's appearance flow: a U-Net from voxels, through cells of 2³ and 4³, to a map of the ground and back."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slatworks.geometry.voxels import at_or_below, enclosed, to_dense
from slatworks.nets.mini.layers import Context, UNet, norm, zeroed
from slatworks.nets.mini.structure import ground_layer
from slatworks.nets.sparse import Halving, SparseConv, grid_offsets, neighbour_table

SIDE, COLUMNS = 64, 16
SHAPE_FEATURES = 36
MEAN = (0.0, 0.0, -0.2, 0.0, 0.0, 0.5, 0.0, 0.0)  # the flow works on (latent − MEAN) / DEVIATION
DEVIATION = (0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 1.0, 1.0)


@dataclass(frozen=True)
class Layout:
    """What the flow needs to know of N voxels in `windows` windows. None of it changes while sampling."""

    windows: int
    shape: Tensor  # [N, SHAPE_FEATURES] the solid around each voxel
    parts: Tensor  # [N, 3] one-hot: ground, wall or roof
    parents: list[Tensor]  # each voxel's 2³ cell, each of those's 4³ cell, and each of those's column
    counts: list[Tensor]  # the children [M, 1] of every cell of these three levels
    tables: list[Tensor]  # neighbour tables of the 2³ and the 4³ cells
    column: Tensor  # [N] each voxel's column
    part_counts: Tensor  # [columns, 3] the voxels of each part

    @staticmethod
    def of(coords: Tensor, windows: int) -> "Layout":
        """`coords` [N, 4] is (window, x, y, z)."""
        occupancy = to_dense(coords, (windows, SIDE, SIDE, SIDE))
        solid = torch.stack([enclosed(window) for window in occupancy])
        padded = F.pad(solid[:, None].float(), (2,) * 6, "replicate").flatten()
        steps = coords.new_tensor([(SIDE + 4) ** power for power in (3, 2, 1, 0)])
        centres, taps = (coords * steps).sum(1) + 2 * steps[1:].sum(), grid_offsets(3, coords.device) - 1
        near, far = (padded[centres[:, None] + reach * (taps * steps[1:]).sum(1)] for reach in (1, 2))
        slope = -(near + far) @ taps.float() / 18
        height = (coords[:, 3:] - ground_layer(occupancy)[coords[:, :1]]).clamp(min=-2) + 2.0
        covered = at_or_below(F.pad(solid[..., 1:], (0, 1)))[coords.unbind(1)][:, None]
        ground = height < 3.5
        roof = ~ground & (slope[:, 2:] > 0.45)
        parts = torch.cat([ground, ~ground & ~roof, roof], 1).float()
        shape = torch.cat([2 * near - 1, 2 * slope, 2 * far.mean(1, True) - 1, covered, height / 24, parts], 1)

        twos = Halving.of(coords)
        fours = Halving.of(twos.coords)
        columns = (fours.coords[:, :3] * coords.new_tensor([COLUMNS**2, COLUMNS, 1])).sum(1)
        parents = [twos.parents, fours.parents, columns]
        sizes = [len(twos.coords), len(fours.coords), windows * COLUMNS**2]
        counts = [rows.bincount(minlength=n).clamp(min=1)[:, None] for rows, n in zip(parents, sizes, strict=True)]
        column = columns[fours.parents][twos.parents]
        tables = [neighbour_table(twos.coords), neighbour_table(fours.coords)]
        return Layout(windows, shape, parts, parents, counts, tables, column, _total(parts, column, sizes[2]))

    def pool(self, x: Tensor, level: int) -> Tensor:
        return (_total(x, self.parents[level], len(self.counts[level])) / self.counts[level]).to(x.dtype)


def _total(x: Tensor, rows: Tensor, count: int) -> Tensor:
    """Sums by row, through the scatter that is deterministic on CUDA where that is what it runs on."""
    total = x.new_zeros(count, x.shape[1], dtype=torch.float32)
    return total.index_put((rows,), x.float(), accumulate=True) if x.is_cuda else total.index_add(0, rows, x.float())


class _CellBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv, self.out = SparseConv(width, width), zeroed(nn.Linear(width, width))

    def forward(self, x: Tensor, table: Tensor) -> Tensor:
        return x + self.out(F.silu(self.conv(norm(x), table)))


class AppearanceFlow(nn.Module):
    """Predicts the clean, normalised latents [N, 8]."""

    def __init__(self, fine: int = 48, cell: int = 80, plan: int = 128, context: int = 128) -> None:
        super().__init__()
        self.context = Context(context)
        self.input = nn.Linear(SHAPE_FEATURES + 8 + 4, fine)
        self.downs = nn.ModuleList([nn.Linear(fine, fine), nn.Linear(fine, cell), nn.Linear(cell, plan)])
        self.part_input = nn.Linear(12, plan)
        self.cell_context = nn.Linear(context, cell)
        self.position = nn.Parameter(0.1 * torch.randn(COLUMNS, COLUMNS, plan))
        self.before, self.after, self.last = _CellBlock(cell), _CellBlock(cell), _CellBlock(fine)
        self.body = UNet(plan, plan, (1, 3), context)
        self.ups = nn.ModuleList([nn.Linear(fine, 2 * fine), nn.Linear(cell, fine), nn.Linear(plan, cell)])
        self.part_colours = zeroed(nn.Linear(plan, 9))
        self.widen = nn.Linear(fine, 2 * fine)
        self.out = nn.Sequential(nn.SiLU(), nn.Linear(2 * fine, fine), nn.SiLU(), zeroed(nn.Linear(fine, 24)))

    def forward(self, x: Tensor, t: Tensor, tokens: Tensor, layout: Layout) -> Tensor:
        """x [N, 8], with t [windows] and tokens [windows, 4, 384]."""
        context, (twos_of, fours_of, column_of) = self.context(t, tokens), layout.parents
        time = t[layout.column // COLUMNS**2, None]
        voxels = F.silu(self.input(torch.cat([layout.shape, x, time, x[:, :3] * (1 - time)], 1)))
        twos = F.silu(self.downs[0](layout.pool(voxels, 0)))
        fours = self.downs[1](layout.pool(twos, 1))
        fours = self.before(fours + self.cell_context(context)[column_of // COLUMNS**2], layout.tables[1])

        # Under heavy noise only the sum over many voxels tells a colour, so the map gets those sums directly.
        sums = _total((layout.parts[:, :, None] * x[:, None, :3]).flatten(1), layout.column, len(layout.part_counts))
        weights = layout.part_counts.repeat_interleave(3, 1)
        plan = self.downs[2](layout.pool(fours, 2))
        plan = plan + self.part_input(torch.cat([sums / (weights + 1).sqrt(), layout.part_counts.sqrt() / 4], 1))
        plan = plan.view(-1, COLUMNS, COLUMNS, plan.shape[1]) + self.position.to(plan.dtype)
        plan = norm(self.body(plan, context)).flatten(0, 2)

        fours = self.after(fours + self.ups[2](plan).index_select(0, column_of), layout.tables[1])
        twos = self.last(twos + self.ups[1](norm(fours)).index_select(0, fours_of), layout.tables[0])
        out = self.out(self.widen(voxels) + self.ups[0](twos).index_select(0, twos_of)).float()
        guess, trust, reliance = out.split(8, 1)
        broad = self.part_colours(plan).float().index_select(0, layout.column).view(-1, 3, 3)
        broad = F.pad((broad * layout.parts[:, :, None]).sum(1), (0, 5))
        return guess + trust * x * (1 - time) + (1 + reliance) * broad
