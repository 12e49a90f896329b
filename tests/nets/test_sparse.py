from itertools import product

import pytest
import torch

from slatworks.nets import sparse


def scattered(count=600, extent=(2, 12, 7, 5)):
    generator = torch.Generator().manual_seed(0)
    cells = torch.cartesian_prod(*map(torch.arange, extent))
    return cells[torch.randperm(len(cells), generator=generator)[:count]]


def random(*shapes):
    generator = torch.Generator().manual_seed(1)
    return [torch.randn(shape, generator=generator).requires_grad_() for shape in shapes]


def plain_convolution(x, coords, weight, bias):
    rows = {tuple(voxel): row for row, voxel in enumerate(coords.tolist())}
    out = bias.expand(len(x), -1)
    for i, j, k in product(range(3), repeat=3):
        found = torch.tensor([rows.get((b, u + i - 1, v + j - 1, w + k - 1), -1) for b, u, v, w in rows])
        out = out + (x[found] * (found >= 0)[:, None]) @ weight[:, i, j, k].T
    return out


@pytest.mark.parametrize(("autocast", "tolerance"), [(False, 1e-5), (True, 2e-2)])  # bfloat16 has 8 bits
def test_convolution_and_its_gradients_match_the_plain_one(autocast, tolerance):
    coords = scattered() + torch.tensor([0, 5000, -3, 0])
    x, weight, bias, probe = random((600, 160), (150, 3, 3, 3, 160), (150,), (600, 150))  # wide enough for two chunks
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        fast = sparse.convolve(x, sparse.neighbour_table(coords), weight, bias)
    assert fast.dtype == (torch.bfloat16 if autocast else torch.float32)
    results = [
        [out, *torch.autograd.grad((out * probe).sum(), [x, weight, bias])]
        for out in (fast, plain_convolution(x, coords, weight, bias))
    ]
    for ours, plain in zip(*results, strict=True):
        assert (ours - plain).abs().max() <= tolerance * plain.abs().max()


def test_no_voxels_give_no_rows():
    coords = scattered(0)
    assert sparse.SparseConv(3, 5)(torch.zeros(0, 3), sparse.neighbour_table(coords)).shape == (0, 5)
    assert sparse.Halving.of(coords).downsample(torch.zeros(0, 3)).shape == (0, 3)


def test_halving_undoes_subdivision():
    coords = scattered(50).unique(dim=0)
    halving = sparse.Halving.of(sparse.subdivide(coords))
    (x,) = random((50, 3))
    assert torch.equal(halving.coords, coords)
    torch.testing.assert_close(halving.downsample(halving.upsample(x)), x * 8 / 9)


def test_shortcuts_after_resampling_match_copying_first():
    coords = scattered(200)
    x, weight, bias = (tensor.detach() for tensor in random((200, 200), (5, 3, 3, 3, 200), (5,)))
    table, children = sparse.neighbour_table(coords), sparse.subdivide(coords)
    assert torch.equal(sparse.subdivide_table(table), sparse.neighbour_table(children))

    halving = sparse.Halving.of(coords)
    coarse = x[: len(halving.coords)]
    for ours, copied, voxels in [
        (sparse.convolve_subdivided(x, table, weight, bias), x.repeat_interleave(8, 0), children),
        (halving.convolve_upsampled(coarse, table, weight, bias), halving.upsample(coarse), coords),
    ]:
        plain = plain_convolution(copied, voxels, weight, bias)
        assert (ours - plain).abs().max() <= 1e-5 * plain.abs().max()
