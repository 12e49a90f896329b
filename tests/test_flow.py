"""The sampler's pieces, on fields that can be solved by hand."""

from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from slatworks.flow.corrections import descend, pinned, pulled
from slatworks.flow.sampler import sample
from slatworks.flow.schedule import Sampling
from slatworks.flow.search import direct_search, moment_loss, newton_search, spectral_search
from slatworks.flow.windows import Windows, dilated, dilated_share, over_grid, over_voxels

TWELVE = Sampling(12, 0, (0, 1), 3)
quick = settings(max_examples=25, deadline=None, derandomize=True)
sizes = st.tuples(st.integers(1, 3), st.integers(1, 3))


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def gaussian_field(x, t):
    """The exact flow from unit noise to data that is normal with deviation 1."""
    return (2 * t - 1) * x / ((1 - t) ** 2 + t**2)


def test_a_late_start_is_exact_and_keeps_the_step_density():
    times = Sampling(25, 5, (0.5, 1), 3).times(0.8)
    assert (times[0], times[-1], len(times) - 1) == (0.8, 0, 14)
    assert times == sorted(times, reverse=True)


@pytest.mark.parametrize(("side", "division", "count"), [(2, 1, 4), (2, 2, 9), (2, 4, 25), (6, 2, 121), (6, 4, 441)])
def test_window_counts_are_the_papers(side, division, count):
    assert len(Windows.over((64 * side, 64 * side), 64, division).origins) == count


@pytest.mark.parametrize(("t", "share"), [(1, 1), (0.8, 0.673), (0.7, 0.535), (0.5, 0.5), (0.2, 0.327), (0, 0)])
def test_the_dilated_share_is_the_papers(t, share):
    assert dilated_share(t) == pytest.approx(share, abs=1e-3)


@quick
@given(st.integers(8, 21), st.integers(8, 21), st.sampled_from([1, 2, 4]), st.booleans(), st.integers(1, 5))
def test_windows_of_a_pointwise_field_give_that_field(east, north, division, tapered, batch):
    windows, x = Windows.over((east, north), 8, division, tapered), randn(3, east, north, 8)
    assert torch.allclose(over_grid(windows, lambda _: lambda x, t: x.sin() * t, batch)(x, 0.5), x.sin() / 2, atol=1e-6)

    voxels = (x[0] > 1).nonzero()
    origins = torch.tensor(windows.origins)

    def place_in_scene(members, coords):
        assert coords[:, 1:].min() >= 0 and coords[:, 1:].max() < 8
        return lambda values, t: values + coords[:, 1:3] + origins[list(members)][coords[:, 0]]

    values = randn(len(voxels), 2)
    assert torch.allclose(
        over_voxels(windows, voxels, place_in_scene, batch)(values, 1), values + voxels[:, :2], atol=1e-4
    )


def test_overlaps_take_the_plain_or_the_tapered_mean():
    def numbered(members):
        return lambda x, t: torch.tensor(members).view(-1, 1, 1, 1, 1).expand_as(x).float()

    plain, tapered = (
        over_grid(Windows.over((12, 8), 8, 2, taper), numbered, 1)(torch.zeros(1, 12, 8, 8), 1)[0, :, 0, 0]
        for taper in (False, True)
    )
    assert plain.tolist() == [0] * 4 + [0.5] * 4 + [1] * 4
    assert (tapered[3:9].diff() > 0).all()


def test_empty_windows_never_run():
    ran = []
    over_voxels(Windows.over((32, 8), 8, 1), torch.tensor([[17, 2, 3]]), lambda members, _: ran.extend(members), 4)
    assert ran == [2]


@quick
@given(sizes, st.integers(1, 4))
def test_dilated_views_take_each_pillar_once_from_its_own_block(size, batch):
    x, y = torch.meshgrid(torch.arange(4 * size[0]), torch.arange(4 * size[1]), indexing="ij")
    places, views = torch.stack([x, y])[..., None].float(), []

    def record(view, t):
        views.append(view)
        return 2 * view

    field = dilated(size, lambda count: record, batch, torch.Generator().manual_seed(0))
    assert torch.equal(field(places, 1), 2 * places)
    blocks = torch.cat(views) // torch.tensor(size).view(2, 1, 1, 1)
    assert (blocks[:, 0, :, :, 0] == torch.arange(4)[:, None]).all() and (
        blocks[:, 1, :, :, 0] == torch.arange(4)
    ).all()


def test_pinning_reaches_the_target_and_leaves_the_rest():
    noise, target, kept = randn(50), randn(50, seed=1), torch.arange(50) < 20
    result = sample(gaussian_field, noise, TWELVE.times(), pinned(target, kept))
    assert torch.allclose(result[kept], target[kept], atol=1e-5)
    assert torch.equal(result[~kept], sample(gaussian_field, noise, TWELVE.times())[~kept])


def test_a_pull_acts_only_on_late_steps_and_meets_its_loss():
    times = []

    def improve(clean, t):
        times.append(t)
        return descend(lambda value: (value - 2).square().sum(), clean, 200, 0.1)

    result = sample(gaussian_field, randn(10), TWELVE.times(), pulled(improve, below=0.55))
    assert len(times) == 3 and torch.allclose(result, torch.full((10,), 2.0), atol=0.01)


def test_the_moment_loss_knows_a_normal():
    noise = randn(8, 16, 16, 16)
    noise -= noise.mean((1, 2, 3), keepdim=True)
    assert moment_loss(noise) < 0.05
    assert moment_loss(noise + 1) == pytest.approx(31.6, rel=0.02)
    assert moment_loss(2 * noise) == pytest.approx(10, rel=0.05)


@pytest.mark.parametrize("search", ["spectral", "direct", "newton"])
def test_searches_lower_the_error_and_leave_the_hole_alone(search):
    noise, target = randn(2, 16, 16, 16), 0.8 * randn(2, 16, 16, 16, seed=1)
    kept = (torch.arange(16) < 8).view(1, 16, 1, 1)
    generate = partial(sample, gaussian_field, times=TWELVE.times())

    def error(result):
        return float((kept * (result - target)).square().mean())

    found, share = {
        "spectral": lambda: (spectral_search(generate, noise, target, kept, 40, lambda r: -error(r)), 0.05),
        "direct": lambda: (direct_search(generate, noise, target, kept, 15), 0.9),
        "newton": lambda: (newton_search(generate, noise, target, kept, 4), 0.03),
    }[search]()
    assert error(generate(found)) < share * error(generate(noise))
    assert torch.equal(found[:, 8:], noise[:, 8:])


@pytest.mark.parametrize("side", [16, 32])
def test_the_first_spectral_step_is_the_papers_on_any_grid(side):
    noise, scores = randn(8, side, 16, 16), iter([0, 1])
    found = spectral_search(lambda x: x, noise, 0 * noise, torch.tensor(True), 2, lambda _: next(scores))
    assert (found - noise).square().mean().sqrt() == pytest.approx(5 * (2 / 16**3) ** 0.5, rel=0.02)


def test_newton_steps_shrink_when_they_overshoot():
    noise, target = randn(100), randn(100, seed=1)
    found = newton_search(lambda x: 5 * x, noise, target, torch.tensor(True), 8)
    assert (5 * found - target).norm() < 0.05 * (5 * noise - target).norm()
