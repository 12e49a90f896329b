"""Conditions from prompts, pictures of objects, and the parts of a picture that fall in each window."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from slatworks.errors import SlatworksError
from slatworks.flow.windows import Windows, batches
from slatworks.geometry.picture import frame_object
from slatworks.geometry.subject import cut_out, fitted
from slatworks.geometry.survey import Survey
from slatworks.geometry.voxels import to_dense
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


def window_conditions(job: Job, windows: Windows, picture: Tensor, site: Survey) -> tuple[list[Condition], Condition]:
    """A condition for each window, from the pixels whose points lie in it, and one for the whole picture."""
    model, count, pixels = job.model, len(windows.origins), site.shown.nonzero()
    image, least = Image.fromarray(picture[..., :3].numpy()), FEW_PIXELS * len(pixels) / count**0.5
    parts = chain((pixels[rows] for rows in windows.members(site.shown_points())), [pixels])
    conditions = [model.unconditional("picture")] * (count + 1)
    groups = batches(count + 1, 16)
    with job.tracker.stage("conditions", len(groups)) as tick:
        for group in groups:
            own = {index: part for index in group if len(part := next(parts)) > least}
            if own:
                crops = torch.stack([_crop(image, site.camera.size, part, model.picture_size) for part in own.values()])
                for index, condition in zip(own, model.encode_pictures(crops.to(model.device)), strict=True):
                    conditions[index] = condition
            tick()
    return conditions[:count], conditions[count]


def _crop(image: Image.Image, size: tuple[int, int], pixels: Tensor, side: int) -> Tensor:
    """These `pixels` [P, 2] of a smaller `size` alone, at full sharpness, centred in a black square [3, side, side]."""
    low, high = pixels.amin(0), pixels.amax(0) + 1
    (top, left), (bottom, right) = low.tolist(), high.tolist()
    width, height = fitted((right - left, bottom - top), side)
    x, y = image.width / size[0], image.height / size[1]
    box = left * x, top * y, min(right * x, image.width), min(bottom * y, image.height)
    colours = torch.from_numpy(np.array(image.resize((width, height), Image.Resampling.LANCZOS, box))) / 255
    mask = to_dense(pixels - low, (high - low).tolist())[None, None].float()
    crop = colours.permute(2, 0, 1) * F.interpolate(mask, (height, width), mode="bilinear", antialias=True)[0]
    across, down = side - width, side - height
    return F.pad(crop, (across // 2, across - across // 2, down // 2, down - down // 2))
