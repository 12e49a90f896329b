import pytest
import torch

from slatworks.nets.attention import Partition, attend_within_samples


def plain_attention(qkv, groups):
    """Every pair of rows, masked to those whose `groups` [N, k] are equal."""
    q, k, v = qkv.unbind(1)
    logits = torch.einsum("nhd,mhd->hnm", q, k) / q.shape[-1] ** 0.5
    weights = logits.masked_fill((groups[:, None] != groups).any(2), -torch.inf).softmax(2)
    return torch.einsum("hnm,mhd->nhd", weights, v).flatten(1)


@pytest.mark.parametrize("shift", [0, 4])
def test_windowed_attention_and_its_gradient_match_the_plain_one(shift):
    generator = torch.Generator().manual_seed(0)
    cells = torch.cartesian_prod(*map(torch.arange, (2, 20, 17, 9)))
    full = (cells < torch.tensor([1, 8, 8, 8])).all(1)
    coords = cells[full | (torch.rand(len(cells), generator=generator) < 0.1)]
    coords = coords[torch.randperm(len(coords), generator=generator)]
    qkv = torch.randn(len(coords), 3, 2, 8, generator=generator, requires_grad=True)
    probe = torch.randn(len(coords), 16, generator=generator)

    partition = Partition.of(coords, 8, shift)
    assert len(partition.batches) > 3
    ours = partition.attend(qkv)
    plain = plain_attention(qkv, torch.cat([coords[:, :1], (coords[:, 1:] + shift) // 8], dim=1))
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(out, qkv, probe) for out in (ours, plain)))


def test_samples_of_equal_unequal_and_no_length_stay_apart():
    lengths = [5, 5, 0, 5, 9, 1]
    qkv = torch.randn(2, sum(lengths), 3, 2, 8, generator=torch.Generator().manual_seed(0))
    owners = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))[:, None]
    plain = torch.stack([plain_attention(branch, owners) for branch in qkv])
    torch.testing.assert_close(attend_within_samples(*qkv.unbind(2), lengths), plain)
