"""Wrenmouth, a small made-up town, for runs without MultiWOZ. Its tables have the fields of MultiWOZ's."""

import itertools
from random import Random
from typing import Any

from surefoot.tasks.dialogue.acts import PLACES
from surefoot.tasks.dialogue.database import Database
from surefoot.tasks.dialogue.goals import DAYS, Goal, plain_wish

_AREAS = ("centre", "centre", "north", "east", "south", "west")
_PRICES = ("cheap", "moderate", "expensive")
_WORDS = ("anchor", "heron", "lantern", "mill", "otter", "quince", "saltmarsh", "thistle", "weir", "willow")
_SIGHTS = ("museum", "park", "theatre", "gallery")
_FOODS = ("british", "indian", "italian", "chinese", "seafood", "turkish", "vegetarian")
_LINES = {"alderwick": 25, "brayford": 50, "cold harbour": 70, "dunmere airport": 95}
"""The minutes by train to each."""


def tables() -> dict[str, Any]:
    """What each domain's file would hold."""
    random = Random(0)
    phones = (f"01632960{number:03}" for number in itertools.count())

    def contact() -> dict[str, str]:
        address = f"{random.randint(1, 90)} {random.choice(_WORDS)} {random.choice(('lane', 'road', 'quay'))}"
        return {"address": address, "postcode": f"wm{random.randint(10, 49)}qz", "phone": next(phones)}

    def places(kinds: tuple[str, ...], **options: tuple[str, ...]) -> list[dict[str, str]]:
        return [
            {"name": f"{word} {kind}", "type": kind, "area": random.choice(_AREAS), **contact()}
            | {field.replace("_", " "): random.choice(values) for field, values in options.items()}
            for kind, word in itertools.product(kinds, _WORDS)
        ]

    amenities = {"internet": ("yes", "yes", "no"), "parking": ("yes", "yes", "no"), "stars": ("2", "3", "4")}
    hospital = contact()
    return {
        "Attraction": random.sample(places(_SIGHTS, entrance_fee=("free", "3 pounds", "7.50 pounds", "?")), 20),
        "Hotel": places(("hotel", "guesthouse"), pricerange=_PRICES, **amenities),
        "Restaurant": places(("kitchen", "bistro", "grill"), pricerange=_PRICES, food=_FOODS),
        "Train": _trains(),
        "Taxi": {"taxi_colors": ["green", "silver", "orange"], "taxi_types": ["saloon", "estate", "minibus"]},
        "Hospital": [hospital | {"department": each, "phone": next(phones)} for each in ("cardiology", "maternity")],
        "Police": [{"name": "wrenmouth police station", **contact()}],
    }


def _trains() -> list[dict[str, str]]:
    rows: list[dict[str, str]] = []
    for (town, duration), outward, day, hour in itertools.product(_LINES.items(), (1, -1), DAYS, range(6, 23, 2)):
        departure, destination = ("wrenmouth", town)[::outward]
        leaves = hour * 60 + duration % 60
        row = {"trainID": f"WR{len(rows):04}", "departure": departure, "destination": destination, "day": day}
        row |= {
            name: f"{at // 60:02}:{at % 60:02}" for name, at in (("leaveAt", leaves), ("arriveBy", leaves + duration))
        }
        rows.append(row | {"duration": f"{duration} minutes", "price": f"{duration * 0.18:.2f} pounds"})
    return rows


def example_goals(database: Database) -> list[Goal]:
    """One or two domains each, and often a taxi between two places. The goal model adds the other domains."""
    random, goals = Random(0), []
    for _ in range(500):
        names = random.sample((*PLACES, "Train"), random.choice((1, 2, 2)))
        names += ["Taxi"] * (random.random() < (0.5 if len(set(names) & set(PLACES)) == 2 else 0.05))
        goals.append(tuple(plain_wish(name, database, random) for name in names))
    return goals
