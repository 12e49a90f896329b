"""Pictures and depth maps. A picture is a [height, width, 4] uint8 tensor: upright, sRGB, with straight alpha."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageCms, ImageOps
from torch import Tensor

from slatworks.errors import SlatworksError
from slatworks.formats.files import PathLike, check_output, reading, writing

MAX_PIXELS = 80_000_000
STILL_FORMATS = {".png": "PNG", ".webp": "WEBP", ".jpg": "JPEG", ".jpeg": "JPEG"}
ANIMATED_FORMATS = {".gif": "GIF", ".webp": "WEBP", ".png": "PNG"}

_READABLE = ["PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "JPEG2000", "PPM", "TGA"]  # none runs a program
_SAVE_OPTIONS: dict[str, dict[str, int]] = {
    "PNG": {},
    "WEBP": {"quality": 95},
    "JPEG": {"quality": 95},
    "GIF": {"disposal": 2},  # or each frame would show through the next one's transparent pixels
}


def read_picture(path: PathLike) -> Tensor:
    """The picture in a file of at most `MAX_PIXELS` pixels; of an animation, the first frame."""
    with _opened(path, "a picture", "PNG, JPEG, WebP or TIFF") as image:
        return from_pillow(image)


def from_pillow(image: Image.Image) -> Tensor:
    """Any Pillow image as a picture. Colour hidden under transparent pixels is dropped."""
    profile = image.info.get("icc_profile")
    image = _eight_bit(ImageOps.exif_transpose(image))
    rgba = image.convert("RGBA")
    pixels = np.array(rgba)
    if profile:
        colours = image if image.mode == "CMYK" else rgba.convert("L" if image.mode in ("L", "LA") else "RGB")
        with suppress(ImageCms.PyCMSError):  # viewers, too, take a picture with an unusable profile as sRGB
            srgb = ImageCms.createProfile("sRGB")
            pixels[..., :3] = np.asarray(
                ImageCms.profileToProfile(colours, io.BytesIO(profile), srgb, outputMode="RGB")
            )
    pixels *= pixels[..., 3:] > 0
    return torch.from_numpy(pixels)


def read_depth(path: PathLike) -> Tensor:
    """[height, width] float32: the stored values of a one-channel picture or a .npy file. Unknown depths are 0."""
    if Path(path).suffix.lower() == ".npy":
        with reading(path) as file:
            try:
                values = np.lib.format.read_array(file, allow_pickle=False)
            except ValueError:
                raise SlatworksError(f"{path} is not a NumPy array of numbers. Save it with numpy.save.") from None
    else:
        with _opened(path, "a depth map", "16-bit PNG, TIFF or .npy") as image:
            values = np.asarray(ImageOps.exif_transpose(image.convert("RGB") if image.mode == "P" else image))
    if values.ndim > 2:
        values = values.squeeze()
    if values.ndim != 2 or values.dtype.kind not in "uif":
        raise SlatworksError(
            f"{path} is not a depth map: it holds {values.dtype} values of shape {list(values.shape)}. "
            "Give one number for each pixel, as a 16-bit PNG, TIFF or .npy file."
        )
    depth = torch.from_numpy(values.astype(np.float64, order="C")).float()
    return depth.nan_to_num(0.0, 0.0, 0.0).clamp(min=0)


def write_picture(picture: Tensor, path: PathLike) -> None:
    """JPEG has no alpha, so there the picture is laid on white."""
    kind = STILL_FORMATS[check_output(path, STILL_FORMATS)]
    image = Image.fromarray(picture.numpy(force=True))
    if kind == "JPEG":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    with writing(path) as file:
        image.save(file, kind, **_SAVE_OPTIONS[kind])


def write_animation(frames: Sequence[Tensor], path: PathLike, milliseconds: int) -> None:
    """An endless loop that shows each picture for `milliseconds`."""
    kind = ANIMATED_FORMATS[check_output(path, ANIMATED_FORMATS)]
    if kind == "GIF":  # a pixel is either there or not
        frames = [torch.where(frame[..., 3:] >= 128, frame.index_fill(2, torch.tensor(3), 255), 0) for frame in frames]
    first, *rest = (Image.fromarray(frame.numpy(force=True)) for frame in frames)
    with writing(path) as file:
        first.save(file, kind, save_all=True, append_images=rest, duration=milliseconds, loop=0, **_SAVE_OPTIONS[kind])


@contextmanager
def _opened(path: PathLike, what: str, formats: str) -> Iterator[Image.Image]:
    too_large = SlatworksError(f"{path} has more than {MAX_PIXELS // 10**6} million pixels. Scale it down first.")
    with reading(path) as file, warnings.catch_warnings(action="ignore"):  # Pillow warns of sizes and odd metadata
        try:
            with Image.open(file, formats=_READABLE) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise too_large
                yield image
        except Image.DecompressionBombError:
            raise too_large from None
        except Image.UnidentifiedImageError:
            raise SlatworksError(f"{path} is not {what} in a known format. Use {formats}.") from None
        except (OSError, SyntaxError, ValueError, EOFError) as error:
            raise SlatworksError(f"{path} is damaged ({error}). Save or download it again.") from None


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep greys instead of scaling them."""
    if image.mode[0] not in "IF":
        return image
    values = np.nan_to_num(np.asarray(image, np.float32))
    grey = (values * 255 if image.mode == "F" else values / 257).round().clip(0, 255)
    alpha = 255 * (values != image.info.get("transparency", np.nan))
    return Image.fromarray(np.stack([grey, alpha], axis=-1).astype(np.uint8))
