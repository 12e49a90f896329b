"""Tasks take loaded values or the names of them. These functions give the value either way."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from slatworks.errors import SlatworksError
from slatworks.formats.files import PathLike
from slatworks.formats.picture import from_pillow, read_picture
from slatworks.formats.slat import read_slat
from slatworks.geometry.asset import Asset
from slatworks.models import default_model, load_model
from slatworks.models.base import Model
from slatworks.models.devices import choose_device

AssetLike = Asset | PathLike
PictureLike = Tensor | np.ndarray | Image.Image | PathLike
ModelLike = Model | PathLike | None


def as_asset(asset: AssetLike) -> Asset:
    return asset if isinstance(asset, Asset) else read_slat(asset)


def as_picture(picture: PictureLike) -> Tensor:
    """[height, width, 4] uint8 on the CPU, from a file, a Pillow image, or uint8 grey, RGB or RGBA pixels."""
    if isinstance(picture, Tensor | np.ndarray):
        shaped = picture.ndim >= 2 and picture.shape[2:] in [(), (3,), (4,)] and 0 not in picture.shape
        if not shaped or picture.dtype not in (torch.uint8, np.uint8):
            raise SlatworksError(
                f"A picture must be uint8 [height, width, 3 or 4], not {picture.dtype} {list(picture.shape)}."
            )
        picture = Image.fromarray(picture.numpy(force=True) if isinstance(picture, Tensor) else picture)
    return from_pillow(picture) if isinstance(picture, Image.Image) else read_picture(picture)


def choose_model(name: PathLike | None, asset: Asset | None, device: torch.device) -> tuple[str, str]:
    """The name of the model to load, and why that one."""
    if name is not None:
        return str(name), "as asked"
    return (asset.model, "the model that made this asset") if asset else default_model(device)


def as_model(model: ModelLike, asset: Asset | None = None) -> Model:
    """The model given or named, else the one that made `asset`, else the default. It must understand `asset`."""
    if not isinstance(model, Model):
        device = choose_device()
        model = load_model(choose_model(model, asset, device)[0], device)
    if asset and (model.latent_space, model.resolution) != (asset.latent_space, asset.resolution):
        raise SlatworksError(
            f"The model '{model.name}' cannot read this asset: its latent space is '{model.latent_space}' at "
            f"{model.resolution}³, and the asset's is '{asset.latent_space}' at {asset.resolution}³.\n"
            f"Use the model that made it ('{asset.model}', as it was then), or make the asset again."
        )
    return model
