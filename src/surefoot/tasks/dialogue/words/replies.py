"""The system's acts as English sentences."""

import re
from collections.abc import Iterable, Iterator, Sequence

from surefoot.tasks.dialogue.acts import BOOKED, BOOKING, CHOICE, DOMAINS, GENERAL, NONE, PLACES, TELLING, Act
from surefoot.tasks.dialogue.belief import Belief
from surefoot.tasks.dialogue.database import AFTER, BEFORE, UNKNOWN, ruled_out
from surefoot.tasks.dialogue.goals import Values
from surefoot.tasks.dialogue.references import place_meant
from surefoot.tasks.dialogue.tracker import Tracker
from surefoot.tasks.dialogue.words.utterances import AMENITIES

TOO_LONG = "That is more than I can take in at once. Could you tell me one thing at a time, in a sentence or two?"
CANNOT_CANCEL = "I'm afraid I can't cancel a booking, so it still stands."
_LOST = "Sorry, I didn't catch that."
_SERVICES = "I can help with hotels, restaurants, sights, trains, taxis, the hospital and the police. What do you need?"
_GENERAL = {
    "greet": f"Hello! {_SERVICES}",
    "welcome": "You're welcome.",
    "reqmore": "Is there anything else I can help with?",
    "bye": "Goodbye, and enjoy your visit!",
}
_NOUNS = {
    **{"Addr": "address", "Post": "postcode", "Phone": "phone number", "Fee": "entrance fee", "Price": "price range"},
    **{"Food": "kind of food", "Type": "kind of place", "Stars": "star rating", "Internet": "wifi", "Id": "train"},
    **{"Depart": "starting point", "Dest": "destination", "Leave": "departure time", "Arrive": "arrival time"},
}
_QUESTIONS = {
    "Name": "do you have a particular place in mind",
    "Type": "what kind of place are you after",
    "Food": "what kind of food would you like",
    "Area": "which part of town would suit you",
    "Price": "what price range do you have in mind",
    "Stars": "how many stars should it have",
    "Internet": "do you need wifi",
    "Parking": "do you need parking",
    "Department": "which department do you need",
    "Depart": "where are you leaving from",
    "Dest": "where are you going",
    "Day": "which day is it for",
    "Leave": "when would you like to leave",
    "Arrive": "when do you need to arrive",
    "Time": "what time would you like",
    "People": "how many of you are there",
    "Stay": "how many nights will you stay",
}
_SIGHTS = {
    **{"architecture": "historic building", "boat": "place for boating", "entertainment": "entertainment venue"},
    **{"concerthall": "concert hall", "swimmingpool": "swimming pool", "mutliple sports": "sports centre"},
}
_PLAIN_FOODS = frozenset({"seafood", "gastropub", "international", "fusion", "vegetarian", "barbeque", "halal"})
_SMALL_WORDS = frozenset({"and", "of", "at", "by", "the", "on", "de", "du"})


def in_words(acts: Sequence[Act], tracker: Tracker) -> str:
    """A turn that the tracker has just spoken."""
    is_puzzled = tracker.is_lost and not tracker.heard
    if is_puzzled and tracker.belief is None:
        return f"{_LOST} {_SERVICES}"
    sentences = [_LOST] * is_puzzled
    by_domain: dict[str, list[Act]] = {}
    for act in acts:
        by_domain.setdefault((tracker.domain or GENERAL) if act.domain == BOOKING else act.domain, []).append(act)
    general = [act.intent for act in by_domain.pop(GENERAL, ())]
    for domain, own in by_domain.items():
        sentences += _about(tracker.beliefs[domain], own)
    if sentences and sentences[-1].endswith("?"):
        general = []
    if general == ["greet"] and tracker.turns > 1:
        return _SERVICES
    sentences += [text for intent, text in _GENERAL.items() if intent in general]
    return " ".join(sentence[0].upper() + sentence[1:] for sentence in sentences) or _GENERAL["reqmore"]


def _about(belief: Belief, acts: list[Act]) -> Iterator[str]:
    intents, asked = {act.intent for act in acts}, [act.slot for act in acts if act.intent == "Request"]
    if "NoOffer" in intents or (not belief.matches and belief.domain != "Taxi"):
        yield from _no_match(belief, asked)
        return
    facts: Values = {}
    others = []
    for _, _, slot, value in (act for act in acts if act.intent in TELLING and act.value != NONE):
        if facts.setdefault(slot, value) != value:
            others.append(_shown(slot, value))
    if is_booked := bool(intents & BOOKED and "Ref" in facts):
        facts.pop("Name", None)
    yield from _facts(belief, facts)
    if others:
        yield f"Other options are {_listed(others)}."
    if is_booked:
        yield f"I have booked {_booking(belief)}. Your reference is {facts['Ref']}."
    elif "NoBook" in intents:
        yield f"I'm sorry, I could not book {_booking(belief)}. Would another day or time do?"
    elif "OfferBook" in intents or any(act[:2] == ("Inform", BOOKING) for act in acts):
        yield "Shall I book it?"
    if offers := [_shown(act.slot, act.value) for act in acts if act.intent == "Select" and act.value != NONE]:
        yield f"Would you like {_listed(dict.fromkeys(offers), 'or')}?"
    yield from _questions(asked)


def _no_match(belief: Belief, asked: list[str]) -> Iterator[str]:
    wish = {slot: value for slot in belief.values if slot not in belief.details and (value := belief.value(slot))}
    if "Name" in wish:
        yield f"I'm sorry, I don't know of {_name(wish['Name'])}."
    elif belief.domain == "Train":
        yield f"I'm sorry, I can't find a train {_route(wish, 'leaving after', 'arriving by')}".rstrip() + "."
    elif belief.domain in PLACES:
        wanted = _description(belief.domain, {slot: value for slot, value in wish.items() if not ruled_out(value)})
        unwanted = _listed((_shown(slot, each) for slot, value in wish.items() for each in ruled_out(value)), "or")
        yield f"I'm sorry, I can't find {wanted}" + (f" if I leave out {unwanted}." if unwanted else ".")
    else:
        yield f"I'm sorry, I can't find that {'department' if belief.domain == 'Hospital' else 'service'}."
    changes = _listed((_noun(slot) for slot in asked if slot in wish and slot not in AMENITIES), "or")
    yield f"Which {changes} shall I try?" if changes else "Would you like to try something else?"


def _facts(belief: Belief, facts: Values) -> Iterator[str]:
    domain, count = belief.domain, int(facts.get(CHOICE, 0))
    if count > 1:
        yield f"I found {count:,} {'trains' if domain == 'Train' else 'places'}."
    elif count and len(facts) == 1:
        yield "I found just one."
    if domain in PLACES:
        yield from _place(domain, facts, is_pick=count > 1)
    elif domain == "Train":
        yield from _train(facts)
    elif domain == "Taxi" and facts.keys() - {"Phone"}:
        ride = _route({slot: x for slot in belief.values if (x := belief.value(slot))}, "leaving at", "arriving by")
        yield f"I have booked {_a(_car(facts.get('Car', 'taxi')))} {ride}".rstrip() + "."
    elif "Department" in facts:
        has_noun = facts["Department"].endswith(("unit", "department", "ward", "service", "centre", "clinic"))
        yield f"The hospital has {_a(facts['Department'])}{'' if has_noun else ' department'}."
    elif "Name" in facts:
        yield f"The nearest is {_name(facts['Name'])}."
    contact = [slot for slot in ("Addr", "Post", "Phone", "Fee") if slot in facts]
    if known := [_contact(slot, facts[slot]) for slot in contact if facts[slot] != UNKNOWN]:
        yield f"{_listed(known)}."
    if unknown := [_noun(slot) for slot in contact if facts[slot] == UNKNOWN]:
        yield f"I'm afraid I don't have the {_listed(unknown, 'or')}."


def _contact(slot: str, value: str) -> str:
    return "entrance is free" if (slot, value) == ("Fee", "free") else f"the {_noun(slot)} is {_shown(slot, value)}"


def _place(domain: str, facts: Values, is_pick: bool) -> Iterator[str]:
    traits = {slot: facts[slot] for slot in DOMAINS[domain].constraints if slot in facts and slot != "Name"}
    name = _name(facts["Name"]) if "Name" in facts else None
    if name and (is_pick or not traits):
        yield f"I suggest {name}, {_description(domain, traits)}." if traits else f"I suggest {name}."
    elif traits and (name or len(traits) > 3):
        yield f"{name or 'it'} is {_description(domain, traits)}."
    elif traits:
        remarks = [_remark(slot, value) for slot, value in traits.items() if slot not in AMENITIES]
        yield f"It {_listed([*remarks, f'has {_amenities(traits)}'] if _amenities(traits) else remarks)}."


def _remark(slot: str, value: str) -> str:
    if value == UNKNOWN:
        return f"has no {_noun(slot)} on record"
    if slot == "Stars":
        return "has no star rating" if value == "0" else f"has {_counted(value, 'star')}"
    shown = _shown(slot, value)
    return {"Area": f"is in the {shown}", "Food": f"serves {shown} food", "Type": f"is {_a(shown)}"}.get(
        slot, f"is {shown}"
    )


def _description(domain: str, traits: Values) -> str:
    """Such as "a cheap 4-star guesthouse in the north with free wifi"."""
    traits = {slot: value for slot, value in traits.items() if value != UNKNOWN}
    kind = traits.get("Type") or {"Hotel": "place to stay"}.get(domain, domain.lower())
    words = [_shown(slot, traits[slot]) for slot in ("Price", "Stars", "Food") if slot in traits]
    words.append(_shown("Type", kind))
    if "Area" in traits:
        words.append(f"in the {traits['Area']}")
    if amenities := _amenities(traits):
        words.append(f"with {amenities}")
    return _a(" ".join(words))


def _amenities(traits: Values) -> str:
    present = [slot for slot in AMENITIES if slot in traits]
    return _listed(f"{'no' if traits[slot] == 'no' else 'free'} {_noun(slot)}" for slot in present)


def _train(facts: Values) -> Iterator[str]:
    def clause(verb: str, **prepositions: str) -> str:
        parts = [f"{word} {_shown(slot, facts[slot])}".strip() for slot, word in prepositions.items() if slot in facts]
        return " ".join([verb, *parts]) if parts else ""

    clauses = [clause("leaves", Depart="", Day="on", Leave="at"), clause("arrives", Dest="in", Arrive="at")]
    if any(clauses):
        yield f"{'train ' + facts['Id'] if 'Id' in facts else 'it'} {_listed(filter(None, clauses))}."
    elif "Id" in facts:
        yield f"It is train {facts['Id']}."
    if figures := _listed(filter(None, (clause("the journey takes", Time=""), clause("a ticket costs", Ticket="")))):
        yield f"{figures}."


def _route(values: Values, leaves: str, arrives: str) -> str:
    prepositions = {"Depart": "from", "Dest": "to", "Day": "on", "Leave": leaves, "Arrive": arrives}
    if values.get("Leave", "").startswith(BEFORE):
        prepositions["Leave"] = "leaving"
    if values.get("Arrive", "").startswith(AFTER):
        prepositions["Arrive"] = "arriving"
    return " ".join(f"{word} {_shown(slot, values[slot])}" for slot, word in prepositions.items() if slot in values)


def _booking(belief: Belief) -> str:
    details, row = belief.details, belief.row
    if not belief.can_book:
        return "it"
    if belief.domain == "Train":
        return f"{_counted(details['People'], 'seat')} on train {row['Id']}"
    place, day = _name(row["Name"]), _shown("Day", details["Day"])
    if belief.domain == "Hotel":
        return f"{place} for {_counted(details['People'], 'guest')}, {_counted(details['Stay'], 'night')} from {day}"
    return f"a table for {details['People']} at {place} on {day} at {details['Time']}"


def _questions(asked: list[str]) -> Iterator[str]:
    """Two to a sentence."""
    questions = {slot: question for slot, question in _QUESTIONS.items() if slot in asked}
    if questions.keys() >= {"Leave", "Arrive"}:
        del questions["Arrive"]
        questions["Leave"] += " or arrive"
    ordered = list(questions.values())
    for first in range(0, len(ordered), 2):
        yield ", and ".join(ordered[first : first + 2]) + "?"


def _shown(slot: str, value: str) -> str:
    if slot in ("Name", "Addr", "Depart", "Dest", "Day") or (slot == "Food" and value not in _PLAIN_FOODS):
        return value if slot in ("Depart", "Dest") and place_meant(value) else _name(value)
    if slot == "Stars":
        return "unrated" if value == "0" else f"{value}-star"
    if slot == "Post":
        return re.sub(r"^([A-Z]{1,2}\d{1,2})(\d[A-Z]{2})$", r"\1 \2", value.upper())
    return {"Price": {"moderate": "moderately priced"}, "Type": _SIGHTS}.get(slot, {}).get(value, value)


def _name(value: str) -> str:
    words = value.replace(" ,", ",").split()
    return " ".join(x if place and x in _SMALL_WORDS else x[0].upper() + x[1:] for place, x in enumerate(words))


def _car(value: str) -> str:
    colour, _, make = value.partition(" ")
    return f"{colour} {make.upper() if len(make) == 3 and make != 'van' else make.title()}".strip()


def _noun(slot: str) -> str:
    return _NOUNS.get(slot, slot.lower())


def _a(phrase: str) -> str:
    return f"an {phrase}" if re.match(r"(?!eu|uni)[aeiou8]", phrase, re.IGNORECASE) else f"a {phrase}"


def _counted(number: str, noun: str) -> str:
    return f"{number} {noun}" if number == "1" else f"{number} {noun}s"


def _listed(items: Iterable[str], last: str = "and") -> str:
    *others, final = list(items) or [""]
    return f"{', '.join(others)} {last} {final}" if others else final
