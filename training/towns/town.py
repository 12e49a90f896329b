"""Lays a town out: ground, hills, a landmark, buildings, woods and clutter."""

from dataclasses import dataclass, replace
from math import cos, hypot, pi, sin
from random import Random
from typing import Literal

import numpy as np

from training.towns.buildings import KINDS, Kind, Look
from training.towns.districts import DISTRICTS, District
from training.towns.ground import Ground, clouds
from training.towns.palette import COLOURS, EARTH, LEAF, PAVING, plain, tiles, vary, walls
from training.towns.pieces import Material, Piece, Site

Base = Literal["endless", "square", "round", "tiles", "none"]
LANDMARKS = [name for name, kind in KINDS.items() if kind.names] + ["tower", "house", "house", "skyscraper"]


@dataclass(frozen=True)
class Landmark:
    """The building at the centre, as a caption would tell it."""

    kind: Kind
    wall: str
    roof: str
    stature: float  # 0 for the lowest of its kind, 1 for the tallest


@dataclass(frozen=True)
class Town:
    """Level ground is at z = 0."""

    pieces: list[Piece]
    ground: Ground
    district: District | None  # None for a landmark that stands alone
    landmark: Landmark | None
    roofs: str | None  # the colour that most roofs share, if any


@dataclass(frozen=True)
class Plan:
    half: float  # half the town's width
    scale: float  # voxels per unit of `KINDS`
    base: Base = "endless"
    landmark: bool = False
    alone: bool = False
    ceiling: float = 60.0
    base_depth: float = 4.0
    tidy: bool = (
        False  # all square to the axes and sparing of ornament, which a small network can learn to draw sharply
    )
    districts: tuple[District, ...] = DISTRICTS[:7] * 2 + DISTRICTS


class _Planner:
    def __init__(self, rng: Random, plan: Plan) -> None:
        self.rng, self.plan, self.site = rng, plan, Site()
        self.district = rng.choice(plan.districts)
        self.angle = 0.0 if rng.random() < (0.3 if plan.base == "endless" else 0.85) else rng.uniform(0, pi)
        self.wear, self.detail = rng.choice([0.02, 0.08, 0.14, 0.22]), rng.random() * min(1, plan.scale)
        if plan.tidy:
            self.angle, self.detail = 0.0, self.detail * 0.25
        self.ground = Ground(rng, self.district, plan.half, plan.scale, self.angle, self.wear)
        self.walls = rng.choices(self.district.walls.split() or list(COLOURS), k=rng.choice([1, 2, 6]))
        self.roofs = rng.choices(self.district.roofs.split(), k=rng.choice([1, 2, 5]))
        self.leaf = vary(rng, rng.choice([LEAF] * 9 + [(0.4, 0.65, 0.2), (0.15, 0.25, 0.13), (0.75, 0.45, 0.15)]), 0.15)
        self.stature = rng.choice([1, 1, rng.uniform(0.8, 1.5)])
        self.hills: list[tuple[float, float, float, float, float]] = []  # x, y, foot and top radii, height

    def lay_base(self) -> None:
        rng, half, base = self.rng, self.plan.half, self.plan.base
        soil = Material(vary(rng, rng.choice([EARTH, PAVING, COLOURS["brown"]]), 0.2), None, grain=(self.wear, 1.5))
        low = -self.plan.base_depth
        y, x = np.mgrid[: len(self.ground.taken), : len(self.ground.taken)] + 0.5 - half
        if base == "endless":
            self.site.box(half * 30, half * 30, low, 0, soil)
        elif base == "square":
            depth = half * rng.choice([1, 1, rng.uniform(0.65, 1)])
            self.site.box(half, depth, low, 0, soil)
            self.ground.taken |= (abs(x) > half - 1.5) | (abs(y) > depth - 1.5)
        elif base == "round":
            self.site.lathe(24, [(low, half * rng.uniform(0.9, 1)), (0, half)], soil)
            self.ground.taken |= np.hypot(x, y) > half - 1.5
        elif base == "tiles":
            count = rng.randint(4, 9)
            step, present = 2 * half / count, np.zeros_like(self.ground.taken)
            for cx in np.arange(count) * step - half + step / 2:
                for cy in np.arange(count) * step - half + step / 2:
                    if hypot(cx, cy) < half * rng.uniform(0.6, 1.25):
                        self.site.at(cx, cy).box(step / 2, step / 2, low, 0, soil)
                        present |= (abs(x - cx) <= step / 2) & (abs(y - cy) <= step / 2)
            present[[0, -1]] = present[:, [0, -1]] = False
            self.ground.taken |= ~present
        if not self.plan.alone and not self.plan.landmark and base != "tiles" and rng.random() < 0.25:
            for _ in range(rng.randint(1, 3)):
                foot = min(half, 70) * rng.uniform(0.25, 0.6)
                cx, cy = (rng.uniform(-0.7, 0.7) * (half - foot) for _ in range(2))
                top, height = foot * rng.uniform(0.3, 0.95), rng.uniform(1.5, 6)
                self.site.at(cx, cy).lathe(14, [(0, foot), (height, top)], soil)
                self.hills.append((cx, cy, foot, top, height))

    def look(self, wall: str, roof: str, scale: float) -> Look:
        rng, wear = self.rng, self.wear
        side, top = vary(rng, COLOURS[wall]), vary(rng, COLOURS[roof])
        glazed = walls(rng, side, top, scale, wear)
        leaf = vary(rng, self.leaf, 0.09)
        return Look(
            glazed,
            replace(glazed, top=side, windows=(1, 1, 0, 0)),
            tiles(rng, top, side, scale, wear),
            plain(rng, rng.choice([side, top, COLOURS["white"]])),
            Material(leaf, leaf, grain=(wear * 2.2, rng.uniform(0.35, 0.9) * scale)),
            self.detail,
        )

    def build(self, name: str, x: float, y: float, angle: float, setback: float | None = None, room: float = 1) -> None:
        """Build at (x, y), or `setback` from it, if `room` times the footprint is free."""
        rng, kind, scale = self.rng, KINDS[name], self.plan.scale
        angle = round(angle / (pi / 2)) * pi / 2 if self.plan.tidy else angle
        half_x, height = rng.uniform(*kind.x), rng.uniform(*kind.h) * self.stature
        half_y = half_x * rng.uniform(*kind.y)
        if setback is not None:
            x, y = x - sin(angle) * (setback + half_y * scale), y + cos(angle) * (setback + half_y * scale)
        if max(abs(x), abs(y)) > self.plan.half:
            return
        if room and not self.ground.claim(x, y, angle, half_x * scale * room, half_y * scale * room):
            return
        rises = [h * min(1, (foot - hypot(x - cx, y - cy)) / (foot - top)) for cx, cy, foot, top, h in self.hills]
        z = max([0.0, *rises])
        height = min(height, (self.plan.ceiling - z) / scale / kind.peak)
        wall = rng.choice(list(COLOURS) if name in ("car", "crate") else self.walls)
        look = self.look(wall, rng.choice(self.roofs), scale)
        kind.build(self.site.at(x, y, z, angle, scale), rng, half_x, half_y, height, look)

    def raise_landmark(self) -> Landmark:
        rng, plan = self.rng, self.plan
        kind, stature = KINDS[rng.choice(LANDMARKS)], rng.random()
        half_x, height = rng.uniform(*kind.x), kind.h[0] + stature * (kind.h[1] - kind.h[0])
        half_y = half_x * rng.uniform(*kind.y)
        reach = plan.half * rng.uniform(0.6, 0.8) if plan.alone else rng.uniform(6.5, 10) + 0.35 * half_x
        scale = min(reach / half_x, plan.ceiling / kind.peak / (height if plan.alone else kind.h[1]))
        if not plan.alone and rng.random() < 0.4:  # squeezed onto a small plot
            shrink = rng.uniform(0.4, 0.8)
            scale, height = scale * shrink, height / shrink**0.5
        landmark = Landmark(
            kind, rng.choice(list(COLOURS) + self.walls), rng.choice(list(COLOURS) + self.roofs), stature
        )
        self.ground.claim(0, 0, self.angle, half_x * scale + 1, half_y * scale + 1, force=True)
        site = self.site.at(0, 0, 0, self.angle, scale)
        kind.build(site, rng, half_x, half_y, height, self.look(landmark.wall, landmark.roof, scale))
        return landmark

    def spot(self) -> tuple[float, float]:
        return self.rng.uniform(-1, 1) * self.plan.half, self.rng.uniform(-1, 1) * self.plan.half

    def fill(self) -> None:
        rng, district, scale = self.rng, self.district, self.plan.scale
        area, density = (2 * self.plan.half / scale) ** 2, rng.uniform(*district.density)
        names = district.buildings.split()
        if self.plan.landmark:  # nothing may outshine it
            names = [name for name in names if KINDS[name].h[1] * KINDS[name].peak < 27] or ["house"]
        wooded, settled = clouds(rng, 4 + int(area**0.5 / 40), 64), clouds(rng, 4, 64)
        rural = rng.uniform(-1, 0.9) if district.fields and area > 130**2 else -9

        def at(noise: np.ndarray, x: float, y: float) -> float:
            return noise[int((y / self.plan.half + 1) * 31.9), int((x / self.plan.half + 1) * 31.9)]

        for x, y, heading, half_width in rng.sample(self.ground.kerbs, len(self.ground.kerbs)):
            if rng.random() < density and at(settled, x, y) > rural:
                self.build(
                    rng.choice(names),
                    x,
                    y,
                    heading + rng.choice([0, pi]),
                    half_width + 0.8 + 0.6 * scale + self.plan.tidy,
                    1.2 if self.plan.tidy else 1.05,
                )
            if rng.random() < 0.06 * district.gridded and self.plan.base in ("endless", "square"):
                self.build("car", x, y, heading, -half_width * 0.7, room=0)
        for x, y in (self.spot() for _ in range(int(area * density**3 / 9))):
            if at(settled, x, y) > rural:
                turn = rng.choice([0, pi / 2]) + (rng.gauss(0, 0.4) if district.gridded < 0.3 else 0)
                self.build(
                    rng.choice(names),
                    x,
                    y,
                    self.angle + turn,
                    room=1.25 if self.plan.tidy else self.rng.choice([0.9, 1.1]),
                )
        share, species = rng.uniform(*district.trees), rng.choice(["tree", "tree tree pine", "pine"]).split()
        edge, crowding = np.quantile(wooded, 1 - share), rng.choice([0.15, 0.45])
        for x, y in (self.spot() for _ in range(int(area / 28))):
            if at(wooded, x, y) > edge or rng.random() < share * 0.15:
                self.build(rng.choice(species), x, y, 0, room=crowding)
        for x, y in (self.spot() for _ in range(int(area * self.detail / 60))):
            if at(settled, x, y) > rural:
                self.build(rng.choice(["bush"] * 5 + ["crate", "crate", "rock", "wall", "lamp"]), x, y, self.angle)


def make_town(rng: Random, plan: Plan) -> Town:
    planner = _Planner(rng, plan)
    planner.lay_base()
    base = len(planner.site.pieces)
    landmark = planner.raise_landmark() if plan.landmark or plan.alone else None
    if not plan.alone:
        planner.fill()
    pieces = planner.site.pieces[:base] + [_above(-0.4, piece) for piece in planner.site.pieces[base:]]
    roofs = planner.roofs[0] if len(set(planner.roofs)) == 1 else None
    return Town(pieces, planner.ground, None if plan.alone else planner.district, landmark, roofs)


def _above(level: float, piece: Piece) -> Piece:
    """Raise the rings that lie below `level`, so that no footing shows under a thin base."""
    lowest = level - piece.centre[2]
    return replace(piece, rings=[(max(z, lowest + 0.01 * i), x, y) for i, (z, x, y) in enumerate(piece.rings)])
