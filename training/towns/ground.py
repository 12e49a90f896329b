"""The flat map of a town: its colours, its roads, and where there is room to build."""

from itertools import pairwise
from math import atan2, cos, dist, pi, sin
from random import Random

import numpy as np
from PIL import Image, ImageDraw

from training.towns.districts import District
from training.towns.palette import ASPHALT, EARTH, GRASS, LEAF, PAVING, SAND, STUBBLE, WATER, vary
from training.towns.pieces import Array, Colour

Point = tuple[float, float]


def clouds(rng: Random, cells: int, size: int) -> Array:
    """Smooth noise [size, size] of about unit deviation."""
    coarse = np.random.default_rng(rng.getrandbits(32)).standard_normal((cells, cells), dtype=np.float32)
    return np.asarray(Image.fromarray(coarse).resize((size, size), Image.Resampling.BICUBIC))


class Ground:
    """The square from −`half` to `half`. Maps are indexed [y, x]."""

    def __init__(self, rng: Random, district: District, half: float, scale: float, angle: float, wear: float) -> None:
        self.half, self._rng, texels = half, rng, 512 if half < 100 else 1024
        self.kerbs: list[tuple[float, float, float, float]] = []  # x, y, heading and half-width along the roads
        self._colours = Image.new("RGB", (texels, texels), _bytes(vary(rng, rng.choice(district.grounds), 0.13)))
        self._taken = Image.new("1", (int(2 * half), int(2 * half)))
        self._patches(district, scale, angle)
        self._roads(district, scale, angle)
        if rng.random() < district.water:
            self._water(scale, wide=district.water == 1)
        mottling = sum(clouds(rng, cells, texels) for cells in (6, 24, 90, 256))
        self.texture = np.asarray(self._colours, np.float32) / 255 * (1 + 0.35 * wear * np.asarray(mottling))[..., None]
        self.taken = np.array(self._taken)

    def claim(self, x: float, y: float, angle: float, half_x: float, half_y: float, force: bool = False) -> bool:
        """Take a rectangle if it is free."""
        last = len(self.taken) - 1
        if not force and self.taken[min(int(y + self.half), last), min(int(x + self.half), last)]:
            return False
        u, v = np.arange(-half_x, half_x + 0.3, 0.66)[:, None], np.arange(-half_y, half_y + 0.3, 0.66)
        columns = (x + self.half + cos(angle) * u - sin(angle) * v).astype(int).clip(0, last)
        rows = (y + self.half + sin(angle) * u + cos(angle) * v).astype(int).clip(0, last)
        if not force and self.taken[rows, columns].any():
            return False
        self.taken[rows, columns] = True
        return True

    def _stroke(self, line: list[Point], width: float, colour: Colour, take: bool = True) -> None:
        for image, fill in [(self._colours, _bytes(colour)), (self._taken, (1,))][: 1 + take]:
            k = image.width / (2 * self.half)
            pixels = [((x + self.half) * k, (y + self.half) * k) for x, y in line]
            ImageDraw.Draw(image).line(pixels, fill, max(1, round(width * k)), "curve")

    def _spot(self, reach: float = 1.0) -> Point:
        return self._rng.uniform(-reach, reach) * self.half, self._rng.uniform(-reach, reach) * self.half

    def _path(self, through: Point, heading: float, bend: float) -> list[Point]:
        """A line right across the map."""
        phase, wave, reach = self._rng.uniform(0, 2 * pi), self._rng.uniform(15, 40), 2.5 * self.half
        along = np.linspace(-reach, reach, int(reach / 3) if bend else 2)
        aside = bend * np.sin(along / wave + phase)
        c, s = cos(heading), sin(heading)
        return list(zip(through[0] + c * along - s * aside, through[1] + s * along + c * aside, strict=True))

    def _patches(self, district: District, scale: float, angle: float) -> None:
        rng = self._rng
        farmed = rng.random() < district.fields
        for _ in range(min(300, int(rng.uniform(0, 1.5 + 2 * farmed) * (self.half / scale) ** 2 / 400))):
            (x, y), length = self._spot(), rng.uniform(5, 45 if farmed else 14) * scale
            heading = angle + rng.choice([0, pi / 2]) + farmed * rng.gauss(0, 0.1)
            ends = [(x + sign * length * cos(heading), y + sign * length * sin(heading)) for sign in (-1, 1)]
            colour = rng.choice(
                [GRASS, GRASS, EARTH, STUBBLE, SAND, LEAF] if farmed else [*district.grounds, GRASS, PAVING]
            )
            width, colour = rng.uniform(6, 40 if farmed else 24) * scale, vary(rng, colour, 0.12)
            self._stroke(ends, width, colour, take=farmed and rng.random() < 0.2)
            if farmed and rng.random() < 0.6:  # furrows, which look much like a roof's tiles
                spacing, contrast = rng.uniform(1, 4) * scale, rng.uniform(0.02, 0.1)
                for aside in np.arange(-width / 2, width / 2, spacing):
                    furrow = [(ex - aside * sin(heading), ey + aside * cos(heading)) for ex, ey in ends]
                    self._stroke(furrow, spacing / 2, vary(rng, colour, contrast), take=False)

    def _roads(self, district: District, scale: float, angle: float) -> None:
        rng = self._rng
        if gridded := rng.random() < district.gridded:
            lines = []
            for heading in (angle, angle + pi / 2):
                spacing = rng.uniform(26, 55) * scale
                for offset in np.arange(-1.5 * self.half + rng.uniform(0, spacing), 1.5 * self.half, spacing):
                    lines.append(self._path((-sin(heading) * offset, cos(heading) * offset), heading, 0))
        else:
            count = rng.randint(0, 1 + min(6, int(self.half / scale / 22)))
            lines = [self._path(self._spot(0.7), rng.uniform(0, pi), rng.uniform(0, 12)) for _ in range(count)]
        surface = rng.choice(
            [ASPHALT, ASPHALT, PAVING] if gridded and district.gridded > 0.6 else [PAVING, SAND, EARTH]
        )
        width, verge, colour = rng.uniform(2.5, 7) * scale, vary(rng, PAVING, 0.15), vary(rng, surface)
        if surface is ASPHALT:
            for line in lines:
                self._stroke(line, width + 2 * scale, verge)
        for line in lines:
            self._stroke(line, width, colour)
        for start, end in (pair for line in lines for pair in pairwise(line)):
            heading = atan2(end[1] - start[1], end[0] - start[0])
            for step in np.arange(0, dist(start, end), 4 * scale):
                x, y = start[0] + step * cos(heading), start[1] + step * sin(heading)
                if max(abs(x), abs(y)) < self.half:
                    self.kerbs.append((x, y, heading, width / 2 + scale * (surface is ASPHALT)))
                    if surface is ASPHALT:
                        dash = [(x, y), (x + 2 * scale * cos(heading), y + 2 * scale * sin(heading))]
                        self._stroke(dash, 0.3 * scale, (0.9, 0.9, 0.85), take=False)

    def _water(self, scale: float, wide: bool) -> None:
        rng = self._rng
        width = rng.uniform(14, 36) if wide else rng.uniform(5, 14) * scale
        line = self._path(self._spot(0.5), rng.uniform(0, pi), rng.uniform(2, 12))
        if rng.random() < 0.3:  # a pond
            x, y = self._spot(0.3)
            line = [(x + width * 0.45 * cos(turn), y + width * 0.3 * sin(turn)) for turn in np.linspace(0, 7, 16)]
        self._stroke(line, width + 2 * scale, vary(rng, SAND))
        self._stroke(line, width, vary(rng, WATER, 0.2))


def _bytes(colour: Colour) -> tuple[int, ...]:
    return tuple(int(255 * channel) for channel in colour)
