"""Reading a MultiWOZ folder."""

import json
import zipfile

import numpy as np
import pytest

import surefoot
from surefoot.tasks.dialogue.acts import SYSTEM_LABELS
from surefoot.tasks.dialogue.corpora import multiwoz
from surefoot.tasks.dialogue.corpora.corpus import open_corpus
from surefoot.tasks.dialogue.goals import Wish
from surefoot.tasks.dialogue.observation import FEATURES
from tests.presets import small_env
from tests.tasks.dialogue.folders import dialogues, make_folder, tables, write


def test_real_goals_are_read_in_the_order_of_their_message(tmp_path):
    corpus = open_corpus(str(make_folder(tmp_path, "test.json")), "test", evaluation=True)
    assert corpus.goals["OUTING"] == (
        Wish("Hotel", {"Area": "north"}, (), {"People": "2", "Day": "monday", "Stay": "1"}, {}, {"Stay": "3"}),
        Wish("Attraction", {"Type": "museum"}, ("Fee",), failing_constraints={"Type": "zoo"}),
        Wish("Taxi", {"Depart": "the hotel", "Dest": "the attraction", "Leave": "10:00"}, ("Car", "Phone")),
    )
    assert [wish.domain for wish in corpus.goals["MEAL"]] == ["Train", "Restaurant"]
    assert "Skipped parts of goals, 1 in all: bus x1." in corpus.notes


def test_odd_fields_of_the_databases_load(tmp_path):
    database = multiwoz.read_database(make_folder(tmp_path))
    unknown = database["Restaurant"].rows[1]["Phone"], database["Attraction"].rows[0]["Fee"]
    assert {*unknown, database["Police"].rows[0]["Post"]} == {"unknown"}
    assert (database["Hotel"].rows[0]["Price"], database["Hotel"].rows[0]["Stars"]) == ("cheap", "4")
    assert [row["Id"] for row in database["Train"].rows] == ["T1", "T1", "T2"]
    assert [row["Car"] for row in database["Taxi"].rows] == ["red van", "blue van"]


def test_recordings_become_demonstrations_and_skipped_acts_are_counted(tmp_path):
    env = small_env("dialogue", env={"data": make_folder(tmp_path, "train.json.zip")})
    shown = env.demonstrations(env.groups[0])
    real = np.flatnonzero(shown.episode < 2)
    assert shown.episode[real].tolist() == [0, 0, 1]  # A turn of the system without acts is no demonstration.
    first_action, first_seen = shown.action[0], shown.observations["vector"][0]
    assert [SYSTEM_LABELS[bit][2:] for bit in np.flatnonzero(first_action)] == [("Name", 1), ("Name", 2)]
    # The user's turn has no acts, so the belief comes from the annotation, without its unset slots.
    seen = {FEATURES[column] for column in np.flatnonzero(first_seen)}
    assert seen == {("filled", "Hotel", "Area"), ("domain", "Hotel"), ("matches", 1), ("turns", 0)}
    assert shown.notes[0].startswith("Skipped 2 of 6 system acts")
    assert "Bus-Inform-Day x1" in shown.notes[0]
    assert shown.notes[1].startswith("Skipped 1 of 4 user acts")


def test_the_rule_policy_demonstrates_only_the_domains_that_a_split_lacks(tmp_path):
    env = small_env("dialogue", env={"data": make_folder(tmp_path, "train.json")})
    shown = env.demonstrations(env.groups[0])
    bits = np.flatnonzero(shown.action[shown.episode >= 2].any(0))
    assert {SYSTEM_LABELS[bit].domain for bit in bits} == {"Hospital", "Police"}
    assert "No goal has Hospital or Police" in shown.notes[-1]


def test_hospital_and_police_goals_and_goals_that_no_row_meets(tmp_path):
    goals = {
        "ILL": {"hospital": {"info": {}, "reqt": ["postcode"]}},
        "ROBBED": {"police": {"info": {}, "reqt": ["address"]}},
        "LOST": {"hotel": {"info": {"name": "nowhere"}, "reqt": ["phone"]}},
    }
    write(make_folder(tmp_path) / "val.json", {name: {"goal": goal, "log": []} for name, goal in goals.items()})
    corpus = open_corpus(str(tmp_path), None, evaluation=False)
    assert corpus.goals["ROBBED"] == (Wish("Police", {}, ("Addr",)),)
    assert corpus.notes[-1].endswith("cannot succeed: LOST.")


@pytest.mark.parametrize(("split", "encoding"), [("val.json", "utf-8-sig"), ("val.json.zip", "utf-16")])
def test_zips_and_byte_order_marks_change_nothing(tmp_path, split, encoding):
    plain = open_corpus(str(make_folder(tmp_path / "a", "val.json")), None, False)
    saved = open_corpus(str(make_folder(tmp_path / "b", split, encoding=encoding)), None, False)
    assert (saved.recordings, saved.database["Hotel"].rows) == (plain.recordings, plain.database["Hotel"].rows)


@pytest.mark.parametrize(
    ("splits", "said"),
    [
        (("train.json", "val.json"), "train.json. It has 2"),
        (("val.json.zip", "test.json"), "val.json.zip, as there is no train split"),
    ],
)
def test_training_says_which_split_it_uses(tmp_path, splits, said):
    assert said in small_env("dialogue", env={"data": make_folder(tmp_path, *splits), "split": None}).left_out[0]


def test_naming_the_test_split_does_not_train_on_it(tmp_path):
    env = small_env("dialogue", env={"data": make_folder(tmp_path, "val.json", "test.json"), "split": "test"})
    assert "val.json" in env.left_out[0]


def two_files(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.json", "{}")
        archive.writestr("b.json", "{}")


@pytest.mark.parametrize(
    ("name", "damage", "complaint"),
    [
        ("db/hotel_db.json", lambda path: path.unlink(), "No such file"),
        ("db/hotel_db.json", lambda path: path.write_text('[{"name": '), "JSON"),
        ("db/hotel_db.json", lambda path: path.write_text("[" * 100_000), "JSON"),
        ("db/hotel_db.json", lambda path: write(path, []), "list of objects"),
        ("db/hotel_db.json", lambda path: write(path, tables()["police"]), "no row has the field `area`"),
        ("db/taxi_db.json", lambda path: write(path, tables()["hotel"]), "taxi_colors"),
        ("db/train_db.json", lambda path: write(path, [tables()["train"][0] | {"leaveAt": "soon"}]), "row 0"),
        ("val.json.zip", lambda path: path.write_bytes(path.read_bytes()[:200]), "not a sound zip"),
        ("val.json.zip", two_files, "holds 2"),
        ("val.json.zip", lambda path: write(path, list(dialogues().values())), "one object"),
        ("val.json.zip", lambda path: write(path, {"X1": {"goal": {}}}), "dialogue X1"),
        ("val.json.zip", lambda path: write(path, {"X1": {"goal": {}, "log": [1, 2]}}), "X1.*`log`"),
        ("val.json.zip", lambda path: write(path, {"X1": {"goal": {}, "log": []}}), "no goal"),
        ("val.json.zip", lambda path: path.unlink(), "to train on"),
    ],
)
def test_a_missing_or_broken_file_is_refused_by_name_and_nothing_is_written(tmp_path, name, damage, complaint):
    damage(make_folder(tmp_path, "val.json.zip") / name)
    with pytest.raises(surefoot.UsageError, match=f"{name.split('/')[-1]}.*{complaint}"):
        surefoot.train("dialogue", tmp_path / "run", env={"data": tmp_path})
    assert not (tmp_path / "run").exists()


def test_a_split_past_the_limit_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(multiwoz, "MAX_SPLIT_BYTES", 1000)
    with pytest.raises(surefoot.UsageError, match=r"val\.json\.zip holds over 1,000 bytes"):
        small_env("dialogue", env={"data": make_folder(tmp_path, "val.json.zip")})


def own_folder(path, list_suffix="txt"):
    """As MultiWOZ_2.1.zip unpacks: all splits in one file, the databases beside it, and a taxi file that is no JSON."""
    for name, stored in tables().items():
        write(path / f"{name}_db.json", stored)
    (path / "taxi_db.json").write_text("""[\n "taxi_colors" : ["red",'blue'],\n "taxi_types": ['van']\n]""")
    outing, meal = dialogues().values()
    meal["log"][1]["dialog_act"] = "No Annotation"
    meal["log"] += outing["log"]
    write(path / "data.json", {"A.json": outing, "B.json": meal, "C.json": outing, "D.json": meal})
    (path / f"valListFile.{list_suffix}").write_text("C.json\n")
    (path / f"testListFile.{list_suffix}").write_bytes("D.json\r\n\r\n".encode("utf-8-sig"))
    return str(path)


@pytest.mark.parametrize("suffix", ["txt", "json"])
def test_multiwozs_own_folder_is_split_by_its_lists(tmp_path, suffix):
    data = own_folder(tmp_path, suffix)
    training, test = open_corpus(data, None, False), open_corpus(data, "test", True)
    assert (list(training.goals), list(test.goals)) == (["A.json", "B.json"], ["D.json"])
    assert (training.is_for_training, test.is_for_training) == (True, False)
    assert [row["Car"] for row in training.database["Taxi"].rows] == ["red van", "blue van"]


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda path: path.unlink(), "testListFile.txt is not beside it"),
        (lambda path: path.write_text("E.json"), "lists E.json"),
        (lambda path: path.write_text(" "), "lists no dialogue"),
    ],
)
def test_without_a_sound_list_the_test_split_is_not_trained_on(tmp_path, damage, complaint):
    data = own_folder(tmp_path)
    damage(tmp_path / "testListFile.txt")
    with pytest.raises(surefoot.UsageError, match=complaint):
        open_corpus(data, None, False)


def test_the_taxi_object_may_stand_in_a_list(tmp_path):
    write(make_folder(tmp_path) / "db" / "taxi_db.json", [tables()["taxi"]])
    assert len(multiwoz.read_database(tmp_path)["Taxi"].rows) == 2


def rewritten(*changes):
    text = json.dumps(dialogues())
    for old, new in changes:
        text = text.replace(old, new)
    return json.loads(text)


@pytest.mark.parametrize(
    ("file", "content", "complaint"),
    [
        ("train/dialogues_001.json", [], "MultiWOZ 2.2"),
        ("train.json", [{"dialogue_id": "X", "turns": []}], "MultiWOZ 2.2"),
        ("train.json", rewritten(('"area": "north", "name"', '"area": ["north"], "name"')), "MultiWOZ 2.2"),
        ("train.json", rewritten(('"Name"', '"name"'), ('"Phone"', '"phone"')), "such as Hotel-Request-phone"),
        ("train.json", rewritten(("dialog_act", "other")), "MultiWOZ 2.0"),
        ("data.zip", {}, "ConvLab-3's unified format"),
        ("train.json", [{"data_split": "train", "turns": []}], "ConvLab-3's unified format"),
        ("MultiWOZ_2.1/data.json", {}, "Give env.data=.*MultiWOZ_2.1"),
    ],
)
def test_other_versions_are_refused_by_name(tmp_path, file, content, complaint):
    path = make_folder(tmp_path) / file
    path.parent.mkdir(exist_ok=True)
    write(path, content)
    with pytest.raises(surefoot.UsageError, match=complaint):
        open_corpus(str(tmp_path), None, False)
