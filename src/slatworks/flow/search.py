"""Looking for starting noise whose sample reproduces the kept region (InpaintSLat, arXiv 2605.00664).

`generate` is a whole sampler run. Its Jacobian is taken to be the identity, so no network runs backwards. Noise
outside the kept region stays as it was drawn.
"""

from collections.abc import Callable

import torch
from torch import Tensor

Generate = Callable[[Tensor], Tensor]
MOMENT_WEIGHTS = (31.6, 10.0, 3.16, 1.0)


def moment_loss(noise: Tensor) -> Tensor:
    """How far each channel of `noise` [C, ...] is from a normal's mean, deviation, skew and kurtosis, on average."""
    deviation, mean = torch.std_mean(noise.flatten(1), dim=1, correction=0)
    standard = (noise.flatten(1) - mean[:, None]) / deviation[:, None]
    errors = torch.stack([mean, deviation - 1, standard.pow(3).mean(1), standard.pow(4).mean(1) - 3])
    return noise.new_tensor(MOMENT_WEIGHTS) @ errors.square().mean(1)


def _linearised_error(x: Tensor, result: Tensor, target: Tensor) -> Tensor:
    return (x + (result - x).detach() - target).square()


def spectral_search(
    generate: Generate,
    noise: Tensor,
    target: Tensor,
    kept: Tensor,
    iterations: int,
    score: Callable[[Tensor], float],
) -> Tensor:
    """Adam on the Fourier coefficients of `noise` [C, X, Y, Z]. Returns the iterate whose sample scored best."""
    axes, shape = (1, 2, 3), noise.shape[1:]
    spectrum = torch.view_as_real(torch.fft.rfftn(noise.cpu(), dim=axes, norm="ortho")).clone().requires_grad_()
    adam = torch.optim.Adam([spectrum], 5 / 64)  # the paper's 5 on an unscaled 16³ transform, for any grid
    best, best_score = noise, float("-inf")
    for _ in range(iterations):
        with torch.enable_grad():  # the transform is tiny, and not every accelerator has one
            free = torch.fft.irfftn(torch.view_as_complex(spectrum), shape, axes, "ortho").to(noise.device)
            x = torch.where(kept, free, noise)
        result = generate(x.detach())
        if (points := score(result)) > best_score:
            best, best_score = x.detach(), points
        with torch.enable_grad():
            loss = (kept * _linearised_error(x, result, target)).mean() + moment_loss(free)
            (spectrum.grad,) = torch.autograd.grad(loss, spectrum)
        adam.step()
    return best


def direct_search(generate: Generate, noise: Tensor, target: Tensor, kept: Tensor, iterations: int) -> Tensor:
    """Adam on the values of `noise` themselves, for voxels that form no grid. Returns the last iterate."""
    x = noise.clone().requires_grad_()
    adam = torch.optim.Adam([x], 0.01)
    for _ in range(iterations):
        result = generate(x.detach())
        with torch.enable_grad():
            (x.grad,) = torch.autograd.grad((kept * _linearised_error(x, result, target)).mean(), x)
        adam.step()
    return x.detach()


def newton_search(generate: Generate, noise: Tensor, target: Tensor, kept: Tensor, iterations: int) -> Tensor:
    """Damped Gauss-Newton steps under the same identity Jacobian. The step halves whenever the residual grows."""
    step, previous = 0.5, float("inf")
    for _ in range(iterations):
        residual = kept * (target - generate(noise))
        if (size := float(residual.square().sum())) > previous:
            step /= 2
        noise, previous = noise + step * residual, size
    return noise
