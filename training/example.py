"""Draw the README's example picture: `python -m training.example examples/town.png`."""

import sys
from random import Random

import numpy as np
from PIL import Image

from training.pictures import aim, framed
from training.towns.districts import DISTRICTS
from training.towns.photograph import Photographer
from training.towns.town import Plan, make_town


def draw(seed: str, side: int = 768) -> Image.Image:
    """An isometric old town that is in no training shard."""
    rng = Random(f"example {seed}")
    plan = Plan(52, 1.3, "square", ceiling=42, base_depth=3, districts=DISTRICTS[1:2])
    photographer = Photographer(make_town(rng, plan))
    camera = framed(aim(2 * side, np.zeros(3), 80, 45, 33, 0), photographer.vertices, 0.96)
    shot = photographer.shoot(rng, camera)
    image = Image.fromarray((np.dstack([shot.colours, shot.hit]) * 255).astype(np.uint8))
    image = image.resize((side, side), Image.Resampling.LANCZOS)
    _, top, _, bottom = image.getbbox() or (0, 0, side, side)
    return image.crop((0, max(top - 12, 0), side, min(bottom + 12, side)))


if __name__ == "__main__":
    draw("5").save(sys.argv[1], optimize=True)
