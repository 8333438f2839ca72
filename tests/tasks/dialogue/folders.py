"""A small folder in ConvLab-2's MultiWOZ layout, made up, with the quirks of the real one."""

import json
import zipfile

from surefoot.tasks.dialogue.corpora.multiwoz import make_table

CONTACT = {"address": "1 quay", "postcode": "wm1", "phone": "100"}


def _train(number, leaves, arrives):
    route = {"departure": "here", "destination": "there", "day": "monday", "price": "4 pounds", "duration": "1 hour"}
    return {"trainID": number, "leaveAt": leaves, "arriveBy": arrives, **route}


def _hotel(name, area, stars, phone):
    row = {"name": name, "area": area, "stars": stars, "price": {"single": "50"}, "pricerange": "cheap"}
    return CONTACT | row | {"type": "hotel", "internet": "yes", "parking": "no", "phone": phone}


def tables():
    table = {"area": "north", "pricerange": "cheap", "address": "2 lane", "postcode": "wm2"}
    return {
        "attraction": [
            CONTACT | {"name": "old mill", "area": "north", "type": "museum", "entrance fee": "?"},
            CONTACT | {"name": "the green", "area": "centre", "type": "park", "entrance fee": "free"},
        ],
        "hotel": [_hotel("heron", "north", "4", "201"), _hotel("otter", "south", "2", "202")],
        "restaurant": [
            table | {"name": "anchor", "food": "thai", "phone": "301"},
            table | {"name": "quince", "food": "greek"},
        ],
        "train": [_train("T1", "09:00", "10:00"), _train("T1", "23:08", "24:08"), _train("T2", "23:59", "00:59")],
        "taxi": {"taxi_colors": ["red", "blue"], "taxi_types": ["van"], "taxi_phone": ["^[0-9]{10}$"]},
        "hospital": [CONTACT | {"department": "maternity", "id": 0}],
        "police": [{"name": "station", "address": "3 road", "phone": "999"}],
    }


def database():
    return {name.capitalize(): make_table(name.capitalize(), stored) for name, stored in tables().items()}


def exchange(user, system, **semi):
    """`semi` is the annotated belief, by domain."""
    state = {"bus": {"semi": {"day": "monday"}, "book": {"booked": []}}}
    state |= {name: {"semi": slots, "book": {"booked": [], "people": ""}} for name, slots in semi.items()}
    common = {"text": "Caf\u00e9?", "span_info": []}
    return [common | {"dialog_act": user, "metadata": {}}, common | {"dialog_act": system, "metadata": state}]


def dialogues():
    unused = {name: {} for name in tables()}
    belief = {"area": "north", "name": "not mentioned", "stars": ""}
    stay = {"people": "2", "day": "monday", "stay": "1", "invalid": True}
    outing = {
        "attraction": {"info": {"type": "museum"}, "fail_info": {"type": "zoo"}, "reqt": ["entrance fee"]},
        "hotel": {"info": {"area": "north"}, "fail_info": {}, "book": stay, "fail_book": {"stay": "3"}},
        "taxi": {"info": {"leaveAt": "10:00"}, "reqt": ["car type", "phone"]},
        "topic": {"hotel": False},
        "message": ["A <span class='emphasis'>place to stay</span>", "Also <span>places to go</span>"],
    }
    night = {"departure": "here", "destination": "there", "day": "monday", "leaveAt": "23:30"}
    meal = {
        "restaurant": {"info": {"name": "quince"}, "reqt": ["phone"]},
        "train": {"info": night, "reqt": ["trainID"], "book": {"people": "1"}},
        "bus": {"info": {"day": "monday"}},
        "message": ["A <span>train</span>", "A <span>particular restaurant</span>"],
    }
    return {
        "OUTING": {
            "goal": unused | outing,
            "log": [
                *exchange(
                    {}, {"Hotel-Inform": [["Name", "a"], ["Name", "b"]], "Bus-Inform": [["Day", "x"]]}, hotel=belief
                ),
                *exchange({"Hotel-Request": [["Phone", "?"]]}, {}, hotel=belief),
                *exchange({"general-bye": [["none", "none"]]}, {"general-bye": [["none", "none"]]}, hotel=belief),
            ],
        },
        "MEAL": {  # Its acts ask for an attraction as a restaurant, and its goal for neither.
            "goal": unused | meal,
            "log": exchange(
                {"Restaurant-Inform": [["Name", "old mill"]], "Bus-Request": [["Day", "?"]]},
                {"Restaurant-NoOffer": [["none", "none"]], "Attraction-Request": [["Price", "?"]]},
                restaurant={"name": "old mill"},
            ),
        },
    }


def write(path, content, encoding="utf-8"):
    data = json.dumps(content, indent=1, ensure_ascii=False).replace("\n", "\r\n").encode(encoding)
    if path.suffix != ".zip":
        return path.write_bytes(data)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(path.stem, data)
        return archive.writestr(f"__MACOSX/._{path.stem}", b"\0")


def make_folder(path, *splits, encoding="utf-8"):
    (path / "db").mkdir(parents=True)
    for name, stored in tables().items():
        write(path / "db" / f"{name}_db.json", stored, encoding)
    for split in splits:
        write(path / split, dialogues(), encoding)
    return path
