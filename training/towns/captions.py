"""Captions made from the generator's parameters."""

from random import Random

from training.towns.buildings import KINDS
from training.towns.districts import DISTRICTS
from training.towns.town import Town

SUBJECTS = sorted(set().union(*(kind.names for kind in KINDS.values()), *(district.names for district in DISTRICTS)))
_OTHERS = (  # what people ask of a 3D generator that this one never makes
    "chair, table, sofa, bed, lamp, piece of furniture, animal, bird, fish, monster, person, face, character, robot, "
    "toy, car, truck, aircraft, spacecraft, ship, bicycle, weapon, tool, machine, gadget, musical instrument, meal, "
    "fruit, cake, cup, bottle, vase, chest, book, hat, shoe, jewel, flower"
)
OTHER_SUBJECTS = _OTHERS.split(", ")


def with_article(phrase: str) -> str:
    return f"{'an' if phrase[0] in 'aeiou' else 'a'} {phrase}"


def caption(rng: Random, town: Town) -> str:
    place = with_article(rng.choice(town.district.names)) if town.district else None
    if landmark := town.landmark:
        words = []
        if landmark.stature > 0.6 and rng.random() < 0.8:
            words.append(rng.choice(["tall", "tall", "high", "very tall", "big"]))
        elif landmark.stature < 0.3 and rng.random() < 0.8:
            words.append(rng.choice(["low", "small", "short", "little"]))
        if landmark.kind.names[0] not in ("tree", "pine tree", "rock") and rng.random() < 0.65:
            words.append(landmark.wall)
        text = with_article(" ".join([*words, rng.choice(landmark.kind.names)]))
        if landmark.kind.roofed and rng.random() < 0.4:
            text += f" with {with_article(landmark.roof)} roof"
        if rng.random() < 0.25:
            text += f" in {place}" if place else rng.choice([" on its own", ", a single object"])
    else:
        assert place
        text = place
        if town.roofs and town.district and town.district.density[1] > 0.1 and rng.random() < 0.6:
            text += f" with {town.roofs} roofs"
    return rng.choice(["{}"] * 6 + ["a 3D model of {}", "{}, low poly", "build {}"]).format(text)
