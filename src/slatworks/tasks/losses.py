"""Extend3D's two priors: the points that were seen, and the picture itself."""

import torch.nn.functional as F
from torch import Tensor

from slatworks.flow.corrections import Loss, descend
from slatworks.geometry.likeness import borrowed_colours
from slatworks.geometry.splats import Splats
from slatworks.geometry.subject import fitted, resized
from slatworks.geometry.survey import Survey
from slatworks.models.base import Model
from slatworks.models.perceptual import load_lpips
from slatworks.rendering.splats import blend_weights, render_splats
from slatworks.rendering.ssim import ssim
from slatworks.tasks.decode import SplatDecoder
from slatworks.tasks.job import Job


def point_loss(model: Model, points: Tensor) -> Loss:
    """−mean log σ(logit) over `points` [P, 3]. It is met once 99% of them lie in surface voxels."""
    voxels, counts = points.long().unique(dim=0, return_counts=True)
    voxels, shares = voxels.to(model.device), (counts / counts.sum()).to(model.device)

    def loss(latent: Tensor) -> Tensor | None:
        logits = model.decode_structure(latent)[voxels.unbind(1)]
        return None if shares[logits > 0].sum() >= 0.99 else shares @ F.softplus(-logits)

    return loss


class PictureFit:
    """Moves normalised latents so that their splats, seen from the input camera, look like the picture."""

    def __init__(self, job: Job, survey: Survey, picture: Tensor, voxels: Tensor) -> None:
        model, self._preset = job.model, job.preset
        growth = min(max(survey.size[0] * survey.size[1] / 4, 1) ** 0.5, 4)
        size = fitted(survey.camera.size, round(self._preset.render_size * growth))
        size = max(size[0], 16), max(size[1], 16)  # the least that SSIM and LPIPS can take
        self._camera = survey.camera.resized(size)
        self._voxels, self._ground = voxels, survey.ground
        self._decoder = SplatDecoder(voxels, survey.frame, model)
        self._mean, self._deviation = model.normalisation("picture")
        shown = F.interpolate(survey.shown[None, None].float(), size[::-1], mode="area")[0, 0, ..., None]
        self._mask = (shown > 0.5).to(model.device)
        self._colours = resized(picture, size)[..., :3].to(model.device) / 255
        self._target = self._colours * self._mask
        self._lpips = load_lpips(model.device).against(self._target) if self._preset.render_weights[0] else None

    def _splats(self, latents: Tensor) -> Splats:
        return self._decoder(latents * self._deviation + self._mean)

    def painted(self, latents: Tensor) -> Tensor:
        """Latents whose splats have the colours of the pixels that they fill, or where hidden, of like ones."""
        blend, count = blend_weights(self._splats(latents), self._camera), len(latents)
        sums = blend.collect(F.pad(self._colours, (0, 1), value=1) * self._mask).view(count, -1, 4).sum(1).cpu()
        pixels = sums[:, 3]
        seen = pixels > 0.3 * pixels.square().sum() / pixels.sum()  # of what a voxel in plain view fills
        colours = borrowed_colours(self._voxels, sums[:, :3] / pixels[:, None].clamp(min=1e-6), seen, self._ground)
        wanted = colours[:, None].to(latents.device)

        def loss(values: Tensor) -> Tensor:
            return (self._splats(values).colours.view(count, -1, 3) - wanted).square().sum()

        return descend(loss, latents, self._preset.render_iterations, 0.7, settle=True)

    def __call__(self, latents: Tensor, rate: float) -> Tensor:
        preset = self._preset
        blend = blend_weights(self._splats(latents), self._camera) if preset.colours_only else None
        perceptual, structural, squared = preset.render_weights

        def loss(values: Tensor) -> Tensor:
            splats = self._splats(values)
            render = blend.paint(splats.colours) if blend else render_splats(splats, self._camera)
            colours = render[..., :3]
            if blend:  # colours cannot mend an outline, and must not be bleached in trying
                colours = colours + (1 - render[..., 3:].detach()) * self._colours
            colours = colours * self._mask
            total = structural * (1 - ssim(colours, self._target)) + squared * F.mse_loss(colours, self._target)
            if self._lpips:
                total = total + perceptual * self._lpips(colours)
            return total * self._mask.numel()

        return descend(loss, latents, preset.render_iterations, rate, preset.render_floor, preset.render_settles)
