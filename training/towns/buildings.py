"""Everything that stands on the ground. A builder fills half-widths `x` by `y` of its site, about `h` high."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from math import pi
from random import Random

from training.towns.palette import COLOURS, plain
from training.towns.pieces import Material, Site

FOOTING = -4.0  # walls reach below their site, to meet sloping ground


@dataclass(frozen=True)
class Look:
    wall: Material
    blank: Material  # the wall without windows
    roof: Material
    trim: Material
    leaf: Material
    detail: float  # the chance of each ornament


def _roof(site: Site, rng: Random, x: float, y: float, z: float, look: Look, shapes: str = "gggghhpmf") -> None:
    if y > x:
        site, x, y = site.at(0, 0, turn=pi / 2), y, x
    shape, eaves, rise = rng.choice(shapes), rng.uniform(0, 0.7), y * rng.uniform(0.35, 1.15)
    if shape == "f":
        if rng.random() < look.detail:  # a parapet
            for sign in (-1, 1):
                site.at(sign * x, 0).box(0.3, y + 0.3, z - 0.4, z + 0.7, look.trim)
                site.at(0, sign * y).box(x + 0.3, 0.3, z - 0.4, z + 0.7, look.trim)
        for _ in range(rng.randrange(3)):
            top = site.at(x * rng.uniform(-0.5, 0.5), y * rng.uniform(-0.5, 0.5))
            top.box(x * rng.uniform(0.1, 0.3), y * rng.uniform(0.1, 0.3), z, z + rng.uniform(0.6, 2), look.blank)
        return
    ridge = {"g": (x + eaves, 0.0), "h": (x - 0.8 * y, 0.0), "p": (0.0, 0.0), "m": (x - 0.4 * y, 0.6 * y)}[shape]
    site.stack(4, [(z, x + eaves, y + eaves), (z + rise * (0.6 if shape == "m" else 1), *ridge)], look.roof)
    if rng.random() < look.detail * 0.6:
        site.at(x * rng.uniform(-0.6, 0.6), y * 0.4).box(0.5, 0.5, z, z + rise + rng.uniform(0, 1.2), look.blank)


def _block(site: Site, rng: Random, x: float, y: float, h: float, look: Look, shapes: str = "gggghhpmf") -> None:
    site.box(x, y, FOOTING, h, look.wall)
    _roof(site, rng, x, y, h, look, shapes)
    if rng.random() < look.detail * 0.6:  # cornices
        spacing = rng.uniform(3, 7)
        for level in range(1, int(h / spacing) + 1):
            site.box(x + 0.3, y + 0.3, level * spacing - 0.6, level * spacing - 0.1, look.trim)
    for quarter, (along, out) in enumerate([(x, y), (y, x)] * 2):
        if rng.random() < look.detail * 0.4:  # an awning, a porch or balconies
            face = site.at(0, 0, turn=quarter * pi / 2).at(along * rng.uniform(-0.4, 0.4), out)
            wide = along * rng.uniform(0.25, 0.6)
            if rng.random() < 0.5:
                face.stack(4, [(2.2, wide, 1.6), (3.2, wide, 0)], rng.choice([look.roof, look.trim]))
            else:
                for level in range(3, int(h) - 1, 4):
                    face.box(wide, 0.9, level, level + 1, look.trim)


def house(site: Site, rng: Random, x: float, y: float, h: float, look: Look) -> None:
    if rng.random() < 0.35:  # with a wing
        _block(site.at(0, -0.35 * y), rng, x, 0.65 * y, h, look, "ggh")
        _block(site.at(rng.choice([-0.55, 0, 0.55]) * x, 0), rng, 0.43 * x, 0.98 * y, h * rng.uniform(0.6, 1), look)
    else:
        _block(site, rng, x, y, h, look, "gggghhpm")


def flats(site: Site, rng: Random, x: float, y: float, h: float, look: Look) -> None:
    _block(site, rng, x, y, h, look, "ffffhm")


def skyscraper(site: Site, rng: Random, x: float, y: float, h: float, look: Look) -> None:
    tiers = rng.choice([1, 1, 2, 3])
    for tier in range(tiers):
        _block(site, rng, x * 0.78**tier, y * 0.78**tier, h * ((tier + 1) / tiers) ** 0.7, look, "f")


def shed(site: Site, rng: Random, x: float, y: float, h: float, look: Look) -> None:
    site.box(x, y, FOOTING, h, rng.choice([look.wall, look.blank]))
    site.stack(4, [(h, x + 0.3, y + 0.3), (h + y * rng.uniform(0.15, 0.7), x + 0.3, 0)], look.roof)


def factory(site: Site, rng: Random, x: float, y: float, h: float, look: Look) -> None:
    _block(site, rng, x, y, h, look, "f")
    for i in range(rng.randint(1, 3)):
        site.at(x * (0.7 - 0.5 * i), y * 0.5).lathe(8, [(0, 1.5), (h * rng.uniform(2, 2.8), 1.0)], look.trim)


def _turret(site: Site, rng: Random, r: float, h: float, look: Look, sides: int, tops: str = "ccbd") -> None:
    neck = r * rng.choice([1, 1, 0.85])
    site.lathe(sides, [(FOOTING, r), (h, neck)], look.wall)
    top = rng.choice(tops)
    if top == "c":
        site.lathe(sides, [(h, neck * rng.uniform(1, 1.3)), (h + r * rng.uniform(0.7, 2.4), 0)], look.roof)
    elif top == "d":
        _dome(site, neck, h, look.roof)
    else:
        site.lathe(sides, [(h - 1.5, neck), (h - 0.5, neck + 0.7), (h + 1, neck + 0.7)], look.blank)


def _dome(site: Site, r: float, z: float, material: Material) -> None:
    site.lathe(12, [(z, r), (z + 0.45 * r, 0.88 * r), (z + 0.8 * r, 0.55 * r), (z + r, 0.05 * r)], material)


def tower(site: Site, rng: Random, x: float, y: float, h: float, look: Look) -> None:
    _turret(site, rng, min(x, y), h, look, rng.choice([4, 4, 8, 14]))


def lighthouse(site: Site, rng: Random, x: float, y: float, h: float, look: Look) -> None:
    r = min(x, y)
    site.lathe(12, [(FOOTING, r * 1.1), (h, r * 0.6)], look.blank)
    site.lathe(12, [(h - 1, r * 0.9), (h, r * 0.9)], look.roof)
    _turret(site, rng, r * 0.5, h + 3, look, 8, "c")


def windmill(site: Site, rng: Random, x: float, y: float, h: float, look: Look) -> None:
    r = min(x, y) * 0.7
    site.lathe(8, [(FOOTING, r * 1.1), (h, r * 0.7)], look.wall)
    _dome(site, r * 0.8, h, look.roof)
    site.at(0, r * 0.5).box(0.6, r * 0.6, h - 1.2, h, look.trim)
    site.at(0, r * 1.1).box(h * 0.5, 0.4, h - 1.6, h + 0.4, look.trim)
    site.at(0, r * 1.1).box(1.0, 0.4, h * 0.5, h * 1.45, look.trim)


def silo(site: Site, rng: Random, x: float, y: float, h: float, look: Look) -> None:
    site.lathe(14, [(FOOTING, min(x, y)), (h, min(x, y))], look.blank)
    _dome(site, min(x, y), h, look.roof)


def hut(site: Site, rng: Random, x: float, y: float, h: float, look: Look) -> None:
    r = min(x, y)
    site.lathe(10, [(FOOTING, r * 0.75), (h, r * 0.7)], look.wall)
    if rng.random() < 0.5:
        _dome(site, r, h, look.roof)
    else:
        site.lathe(10, [(h, r), (h + r * rng.uniform(0.8, 1.6), 0)], look.roof)


def church(site: Site, rng: Random, x: float, y: float, h: float, look: Look) -> None:
    _block(site, rng, x, y * 0.85, h, look, "g")
    _turret(site.at(x - y * 0.5, 0), rng, y * 0.55, h * rng.uniform(1.8, 2.4), look, 4, "c")


def domed_hall(site: Site, rng: Random, x: float, y: float, h: float, look: Look) -> None:
    site.box(x, y, FOOTING, h, look.wall)
    _turret(site, rng, min(x, y) * 0.75, h + rng.uniform(0.5, 3), look, 12, "d")


def temple(site: Site, rng: Random, x: float, y: float, h: float, look: Look) -> None:
    site.box(x, y, FOOTING, 1, look.blank)
    site.at(-0.15 * x, 0).box(x * 0.7, y * 0.6, 0, h, look.blank)
    for i, side in product(range(5), (-1, 1)):
        site.at(x * 0.43 * (i - 2), side * y * 0.82).lathe(6, [(0, 0.65), (h, 0.55)], look.blank)
    site.box(x * 0.95, y * 0.95, h - 0.8, h, look.blank)
    site.stack(4, [(h, x, y), (h + y * 0.45, x, 0)], look.roof)


def castle(site: Site, rng: Random, x: float, y: float, h: float, look: Look) -> None:
    r, sides, tops = min(x, y) * 0.24, rng.choice([4, 10]), rng.choice("cb")
    for sign in (-1, 1):
        site.at(sign * (x - r), 0).box(0.9, y - r, FOOTING, h * 0.55, look.blank)
        site.at(0, sign * (y - r)).box(x - r, 0.9, FOOTING, h * 0.55, look.blank)
    for i, j in product((-1, 1), repeat=2):
        _turret(site.at(i * (x - r), j * (y - r)), rng, r, h * 0.85, look, sides, tops)
    _turret(site, rng, r * 1.7, h * 1.3, look, sides, tops)


def pyramid(site: Site, rng: Random, x: float, y: float, h: float, look: Look) -> None:
    colour = look.blank.side
    site.lathe(4, [(-1, min(x, y)), (h, rng.choice([0, 1.5]))], Material(colour, colour, courses=(0.1, 2.0)))


def _blob(site: Site, rng: Random, r: float, low: float, high: float, material: Material) -> None:
    outline = [(0.0, 0.45), (0.25, 0.95), (0.6, 1.0), (0.87, 0.65), (1.0, 0.15)]
    turned = site.at(0, 0, turn=rng.uniform(0, pi))
    turned.lathe(7, [(low + (high - low) * z, r * k) for z, k in outline], material)


def tree(site: Site, rng: Random, x: float, y: float, h: float, look: Look) -> None:
    site.lathe(5, [(FOOTING, x * 0.2), (h * 0.5, x * 0.15)], plain(rng, COLOURS["brown"]))
    _blob(site, rng, x * 0.85, h * rng.uniform(0.12, 0.35), h, look.leaf)
    for _ in range(rng.randrange(1 + int(6 * look.detail))):
        z = h * rng.uniform(0.25, 0.55)
        _blob(site.at(x * rng.uniform(-0.6, 0.6), x * rng.uniform(-0.6, 0.6)), rng, x * 0.5, z, z + x, look.leaf)


def pine(site: Site, rng: Random, x: float, y: float, h: float, look: Look) -> None:
    site.lathe(5, [(FOOTING, x * 0.25), (h * 0.3, x * 0.2)], plain(rng, COLOURS["brown"]))
    tiers = rng.randint(1, 3)
    for i in range(tiers):
        site.lathe(8, [(h * (0.12 + 0.22 * i), x * (1 - 0.22 * i)), (h * (1 - 0.15 * (tiers - 1 - i)), 0)], look.leaf)


def bush(site: Site, rng: Random, x: float, y: float, h: float, look: Look) -> None:
    _blob(site, rng, x, -0.3 * h, h, look.leaf)


def rock(site: Site, rng: Random, x: float, y: float, h: float, look: Look) -> None:
    stone = plain(rng, COLOURS["grey"], 0.15)
    for _ in range(3):
        beside = site.at(x * rng.uniform(-0.4, 0.4), y * rng.uniform(-0.4, 0.4))
        _blob(beside, rng, x * rng.uniform(0.4, 0.7), -0.4 * h, h * rng.uniform(0.5, 1), stone)


def car(site: Site, rng: Random, x: float, y: float, h: float, look: Look) -> None:
    site.box(x, y, 0, h * 0.6, look.blank)
    site.stack(4, [(h * 0.6, x * 0.6, y * 0.95), (h, x * 0.4, y * 0.8)], Material((0.15, 0.2, 0.25), look.blank.side))


def wall(site: Site, rng: Random, x: float, y: float, h: float, look: Look) -> None:
    site.box(x, y, FOOTING, h, look.blank)


def lamp(site: Site, rng: Random, x: float, y: float, h: float, look: Look) -> None:
    site.box(0.2, 0.2, 0, h, look.trim)
    site.box(0.5, 0.5, h, h + 0.7, look.roof)


def fountain(site: Site, rng: Random, x: float, y: float, h: float, look: Look) -> None:
    site.lathe(12, [(FOOTING, x), (1.2, x)], Material(look.blank.side, (0.3, 0.6, 0.8)))
    site.lathe(8, [(0, x * 0.25), (h, x * 0.12)], look.blank)
    site.lathe(10, [(h * 0.5, x * 0.2), (h * 0.65, x * 0.5)], look.blank)


@dataclass(frozen=True)
class Kind:
    build: Callable[[Site, Random, float, float, float, Look], None]
    names: tuple[str, ...]  # for captions; none for clutter
    x: tuple[float, float]  # ranges of the half-length, the half-width as a share of that, and the height
    y: tuple[float, float]
    h: tuple[float, float]
    peak: float = 1.3  # the very top over `h`, roughly
    roofed: bool = True


KINDS = {
    "house": Kind(house, ("house", "cottage", "home", "villa", "cabin", "inn"), (4, 8), (0.6, 1), (3.5, 10), 1.6),
    "flats": Kind(flats, ("apartment block", "building", "hotel", "shop", "school"), (4, 9), (0.6, 1), (6, 20)),
    "skyscraper": Kind(skyscraper, ("skyscraper", "office tower", "high-rise"), (4, 7), (0.7, 1), (20, 44), 1.1),
    "shed": Kind(shed, ("barn", "warehouse", "hangar", "shed", "long hall"), (8, 16), (0.25, 0.5), (3, 7), 1.6),
    "factory": Kind(factory, ("factory", "power plant", "workshop with chimneys"), (7, 12), (0.5, 0.8), (5, 9), 2.8),
    "tower": Kind(tower, ("tower", "tower", "watchtower", "bell tower", "turret"), (3, 5), (1, 1), (14, 34), 1.25),
    "lighthouse": Kind(lighthouse, ("lighthouse", "beacon"), (3.5, 5), (1, 1), (15, 28), 1.35),
    "windmill": Kind(windmill, ("windmill", "mill"), (5, 7), (1, 1), (11, 17), 1.5),
    "silo": Kind(silo, ("silo", "storage tank", "observatory"), (3, 6), (1, 1), (5, 15), 1.5),
    "hut": Kind(hut, ("hut", "round house", "mushroom house"), (3.5, 6), (1, 1), (3, 7), 2.2),
    "church": Kind(church, ("church", "chapel", "cathedral"), (8, 12), (0.45, 0.6), (6, 11), 3.0),
    "domed_hall": Kind(domed_hall, ("domed hall", "palace", "mosque", "dome"), (5, 9), (0.8, 1), (5, 11), 2.0),
    "temple": Kind(temple, ("temple", "museum with columns", "town hall"), (7, 11), (0.55, 0.75), (6, 10), 1.5),
    "castle": Kind(castle, ("castle", "fortress", "fort", "keep"), (9, 14), (0.8, 1), (9, 16), 1.9),
    "pyramid": Kind(pyramid, ("pyramid",), (7, 13), (1, 1), (8, 16), 1.0, False),
    "fountain": Kind(fountain, ("fountain", "monument"), (3, 6), (1, 1), (4, 8), 1.0, False),
    "tree": Kind(tree, ("tree", "oak tree"), (2.2, 4.8), (1, 1), (5, 12), 1.0, False),
    "pine": Kind(pine, ("pine tree", "fir tree", "conifer"), (1.5, 3.2), (1, 1), (6, 14), 1.0, False),
    "rock": Kind(rock, ("rock", "boulder"), (1.5, 4), (1, 1), (1.5, 5), 1.0, False),
    "bush": Kind(bush, (), (0.8, 2.2), (1, 1), (1, 2.8)),
    "car": Kind(car, (), (1.7, 2.4), (0.42, 0.5), (1.4, 1.9)),
    "crate": Kind(wall, (), (0.5, 1.5), (0.6, 1), (0.7, 2)),
    "wall": Kind(wall, (), (4, 10), (0.05, 0.08), (1, 2.5)),
    "lamp": Kind(lamp, (), (0.5, 0.5), (1, 1), (3, 5)),
}
