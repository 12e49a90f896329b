"""Conditions from prompts, pictures of objects, and the parts of a picture that fall in each window."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from slatworks.errors import SlatworksError
from slatworks.flow.windows import Windows, batches
from slatworks.geometry.picture import frame_object
from slatworks.geometry.subject import cut_out
from slatworks.models.base import Condition
from slatworks.tasks.job import Job

FEW_PIXELS = 2e-3  # a window with a smaller share of the subject's pixels is given no condition


def conditions_of(job: Job, prompt: str | None, pictures: Sequence[Tensor]) -> list[Condition]:
    """One for the prompt, or one for each picture of an object."""
    if (prompt is None) == (not pictures):
        raise SlatworksError(
            "Give either a prompt or a picture, not both." if pictures else "Give a prompt or a picture."
        )
    if prompt is not None and not prompt.strip():
        raise SlatworksError('The prompt is empty. Say what to make, as in --prompt "a tall tower".')
    with job.tracker.stage("conditions"):
        if prompt is not None:
            return [job.model.encode_text(prompt)]
        framed = torch.stack([frame_object(cut_out(picture), job.model.picture_size) for picture in pictures])
        return job.model.encode_pictures(framed.to(job.model.device))


def window_conditions(
    job: Job, windows: Windows, colours: Tensor, pixels: Tensor, points: Tensor
) -> tuple[list[Condition], Condition]:
    """A condition for each window, from the pixels whose points lie in it, and one for the whole picture.

    `pixels` [P, 2] are rows and columns of `colours` [H, W, 3], and `points` [P, 3] their places in the grid.
    """
    model, count = job.model, len(windows.origins)
    conditions = [model.unconditional("picture")] * (count + 1)
    groups = batches(count + 1, 16)
    with job.tracker.stage("conditions", len(groups)) as tick:
        for group in groups:
            shown = {i: pixels[windows.rows(i, points)] if i < count else pixels for i in group}
            crops = {
                i: _crop(colours, own, model.picture_size) for i, own in shown.items() if _enough(own, pixels, count)
            }
            if crops:
                encoded = model.encode_pictures(torch.stack(list(crops.values())).to(model.device))
                for index, condition in zip(crops, encoded, strict=True):
                    conditions[index] = condition
            tick()
    return conditions[:count], conditions[count]


def _enough(own: Tensor, pixels: Tensor, windows: int) -> bool:
    return len(own) > FEW_PIXELS * len(pixels) / windows**0.5


def _crop(colours: Tensor, pixels: Tensor, size: int) -> Tensor:
    """These pixels alone, centred in a black square [3, size, size]."""
    low, high = pixels.amin(0), pixels.amax(0) + 1
    side = int((high - low).max())
    square = colours.new_zeros(side, side, 3)
    square[(pixels - (low + high - side) // 2).unbind(1)] = colours[pixels.unbind(1)]
    return F.interpolate(square.permute(2, 0, 1)[None], size, mode="bicubic", antialias=True)[0].clamp(0, 1)
