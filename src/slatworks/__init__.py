"""Turn one picture into a town-scale 3D scene, and regenerate any region of it.

For example:

    town = slatworks.scene("town.png")
    town = slatworks.inpaint(town, (-4, 0, -4, 4, 20, 4), prompt="a tall tower")
    slatworks.export(town, "town.slat", "town.glb")
"""

from importlib import import_module
from typing import TYPE_CHECKING

from slatworks.errors import SlatworksError
from slatworks.progress import Progress

__all__ = [
    "Asset",
    "Box",
    "Progress",
    "SlatworksError",
    "export",
    "generate",
    "info",
    "inpaint",
    "load",
    "load_model",
    "render",
    "scene",
]

# These need PyTorch, which takes seconds to import, so each loads when it is first used.
_LAZY = {
    "Asset": ("geometry.asset", "Asset"),
    "Box": ("geometry.region", "Box"),
    "export": ("tasks.export", "export"),
    "generate": ("tasks.generate", "generate"),
    "info": ("tasks.info", "info"),
    "inpaint": ("tasks.inpaint", "inpaint"),
    "load": ("formats.slat", "read_slat"),
    "load_model": ("models", "load_model"),
    "render": ("tasks.render", "render"),
    "scene": ("tasks.scene", "scene"),
}

if TYPE_CHECKING:
    from slatworks.formats.slat import read_slat as load
    from slatworks.geometry.asset import Asset
    from slatworks.geometry.region import Box
    from slatworks.models import load_model
    from slatworks.tasks.export import export
    from slatworks.tasks.generate import generate
    from slatworks.tasks.info import info
    from slatworks.tasks.inpaint import inpaint
    from slatworks.tasks.render import render
    from slatworks.tasks.scene import scene
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'slatworks' has no attribute '{name}'")
        module, attribute = _LAZY[name]
        return getattr(import_module(f"slatworks.{module}"), attribute)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
