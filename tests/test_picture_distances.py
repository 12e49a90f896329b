"""SSIM and PSNR against torchmetrics, and LPIPS against outputs of the lpips package on the real weights."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torchmetrics.functional.image import peak_signal_noise_ratio, structural_similarity_index_measure

from slatworks.errors import SlatworksError
from slatworks.models.perceptual import load_lpips
from slatworks.rendering.ssim import psnr, ssim

CPU = torch.device("cpu")
GOLDEN = load_file(Path(__file__).parent / "golden" / "moge" / "lpips_vgg.safetensors")
TARGET, PICTURES = GOLDEN["a"].permute(1, 2, 0) / 255, GOLDEN["b"].permute(0, 2, 3, 1) / 255


def value_and_gradient(measure, picture: Tensor) -> tuple[Tensor, Tensor]:
    picture = picture.clone().requires_grad_()
    value = measure(picture)
    return value.detach(), torch.autograd.grad(value, picture)[0]


def relative_error(actual: Tensor, expected: Tensor) -> float:
    return float((actual - expected).norm() / expected.norm())


@pytest.mark.parametrize(
    ("ours", "theirs"), [(ssim, structural_similarity_index_measure), (psnr, peak_signal_noise_ratio)]
)
@pytest.mark.parametrize("index", range(3))
def test_pixel_measures_match_torchmetrics(ours, theirs, index):
    def reference(picture):
        return theirs(picture.permute(2, 0, 1)[None], TARGET.double().permute(2, 0, 1)[None], data_range=1.0)

    value, gradient = value_and_gradient(lambda picture: ours(picture, TARGET), PICTURES[index])
    expected, expected_gradient = value_and_gradient(reference, PICTURES[index].double())
    assert float(value) == pytest.approx(float(expected), abs=1e-5)
    assert relative_error(gradient, expected_gradient) < 1e-4


@pytest.fixture(scope="module")
def lpips():
    return load_lpips(CPU, torch.float32)


def test_lpips_matches_the_published_network(lpips):
    distance = lpips.against(TARGET)
    torch.testing.assert_close(torch.stack([*map(distance, PICTURES)]), GOLDEN["distance"], rtol=2e-5, atol=0)
    assert distance(TARGET) == 0


def test_the_lpips_gradient_matches_autograd(lpips):
    def plain(picture):
        total = 0
        for a, b, head in zip(lpips._tap(picture), lpips._tap(TARGET), lpips.heads, strict=True):
            a, b = (x / (x.norm(dim=1, keepdim=True) + 1e-10) for x in (a, b))
            total += ((a - b).square() @ head).mean()
        return 3 * total

    gradient = value_and_gradient(lambda picture: 3 * lpips.against(TARGET)(picture), PICTURES[1])[1]
    assert relative_error(gradient, value_and_gradient(plain, PICTURES[1])[1]) < 1e-5


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_lpips_in_half_precision_descends_the_same_way(lpips, dtype):
    target, picture = TARGET[:16, :16], PICTURES[1, :16, :16]  # float16 convolutions are slow on most CPUs
    value, gradient = value_and_gradient(load_lpips(CPU, dtype).against(target), picture)
    expected, expected_gradient = value_and_gradient(lpips.against(target), picture)
    assert float(value) == pytest.approx(float(expected), rel=0.02)
    assert relative_error(gradient, expected_gradient) < 0.2  # rounding flips some ReLUs and poolings


def test_unusable_sizes_are_refused(lpips):
    with pytest.raises(ValueError, match="at least 16"):
        lpips.against(TARGET[:15])
    with pytest.raises(ValueError, match="the target is"):
        lpips.against(TARGET)(TARGET.transpose(0, 1))
    with pytest.raises(ValueError, match="over 5 pixels"):
        ssim(TARGET[:5], TARGET[:5])


def test_a_trunk_that_is_not_vgg_is_a_clear_error(tmp_path):
    save_file({"other": torch.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(SlatworksError, match="not VGG16"):
        load_lpips(CPU, trunk=str(tmp_path))
