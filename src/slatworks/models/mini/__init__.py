"""mini: a small generator of stylised towns that ships in the package."""

from slatworks.models.mini.model import Mini

__all__ = ["Mini"]
