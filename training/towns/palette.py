"""Named colours, and the materials made from them."""

from random import Random

from training.towns.pieces import Colour, Material

COLOURS: dict[str, Colour] = {
    "white": (0.92, 0.91, 0.88),
    "cream": (0.9, 0.82, 0.64),
    "beige": (0.78, 0.66, 0.48),
    "grey": (0.56, 0.57, 0.58),
    "black": (0.17, 0.17, 0.2),
    "brown": (0.45, 0.3, 0.19),
    "red": (0.75, 0.2, 0.16),
    "orange": (0.87, 0.46, 0.2),
    "yellow": (0.92, 0.78, 0.25),
    "green": (0.27, 0.55, 0.3),
    "teal": (0.2, 0.6, 0.62),
    "blue": (0.24, 0.42, 0.78),
    "purple": (0.52, 0.35, 0.74),
    "pink": (0.92, 0.6, 0.66),
}
GRASS: Colour = (0.36, 0.52, 0.22)
LEAF: Colour = (0.22, 0.42, 0.17)
EARTH: Colour = (0.55, 0.45, 0.32)
STUBBLE: Colour = (0.6, 0.55, 0.46)
SAND: Colour = (0.84, 0.72, 0.5)
PAVING: Colour = (0.62, 0.61, 0.6)
ASPHALT: Colour = (0.27, 0.27, 0.29)
SNOW: Colour = (0.92, 0.94, 0.97)
WATER: Colour = (0.22, 0.48, 0.66)


def vary(rng: Random, colour: Colour, amount: float = 0.08) -> Colour:
    gain = rng.gauss(1, amount * 1.3)
    red, green, blue = (min(max(c * gain + rng.gauss(0, amount * 0.22), 0.02), 1.0) for c in colour)
    return red, green, blue


def plain(rng: Random, colour: Colour, grain: float = 0.06) -> Material:
    colour = vary(rng, colour)
    return Material(colour, colour, grain=(grain, rng.uniform(0.4, 1.5)))


def walls(rng: Random, colour: Colour, roof: Colour, scale: float, wear: float, glazed: bool = True) -> Material:
    glass = rng.choice([(0.1, 0.11, 0.14), (0.1, 0.11, 0.14), (0.3, 0.45, 0.6), (0.55, 0.72, 0.85), (0.25, 0.17, 0.1)])
    across = rng.choice([rng.uniform(0.3, 0.65)] * 5 + [0.85, 1.0]) if glazed else 0.0
    return Material(
        colour,
        roof,
        vary(rng, glass),
        (rng.uniform(2, 3.8) * scale, rng.uniform(2.8, 4.2) * scale, across, rng.uniform(0.35, 0.65)),
        (wear * rng.uniform(0.3, 1.2), rng.uniform(0.3, 1.2) * scale),
        (wear * rng.choice([0, 0, 1]), rng.uniform(0.6, 3) * scale),
    )


def tiles(rng: Random, colour: Colour, gable: Colour, scale: float, wear: float) -> Material:
    return Material(
        gable,
        colour,
        grain=(wear * rng.uniform(0.4, 1.3), rng.uniform(0.3, 1) * scale),
        courses=(wear * rng.uniform(0, 1.6), rng.uniform(0.4, 1) * scale),
    )
