import pytest

from surefoot.config.text import parse_overrides, read_yaml
from surefoot.errors import UsageError


def doubling(first, step):
    return (
        "{a0: &a0 " + first + "".join(f", a{i}: &a{i} " + step.replace("X", f"*a{i - 1}") for i in range(1, 60)) + "}"
    )


UNBOUNDED = {
    "lists": (doubling("[x]", "[X, X]"), "aliases repeat"),
    "merges": (doubling("{x: 1}", "{<<: [X, X]}"), "aliases repeat"),
    "a long text": (f"[&a {'x' * 5000}{', *a' * 300}]", "aliases repeat"),
    "a circle": ("&a {b: [*a]}", "lies inside"),
    "a merged circle": ("&a {<<: *a}", "lies inside"),
    "brackets": ("[" * 500 + "]" * 500, "nested over 64 deep"),
    "a chain of aliases": (doubling("[x]", "[[[X]]]"), "nested over 64 deep"),
    "a dotted key": ("{" + "a." * 400 + "a: 1}", "nested over 64 deep"),
    "a number": ("0x" + "f" * 5000, "digits"),
}


@pytest.mark.parametrize("case", UNBOUNDED)
def test_yaml_without_bounds_is_refused_in_a_file_and_in_a_word(tmp_path, case):
    text, reason = UNBOUNDED[case]
    (tmp_path / "a.yaml").write_text(f"steps: 1\nenv: {text}")
    with pytest.raises(UsageError, match=f"a.yaml, line 2: .*{reason}"):
        read_yaml(tmp_path / "a.yaml")
    with pytest.raises(UsageError, match=f"^env: .*{reason}"):
        parse_overrides([f"env={text}"])


def test_a_key_of_very_many_parts_is_refused():
    with pytest.raises(UsageError, match="over 64 parts"):
        parse_overrides(["env" + ".a" * 2000 + "=1"])


def test_ordinary_anchors_and_merges_work(tmp_path):
    (tmp_path / "a.yaml").write_text("a: &a {x: 1, y: &y [2]}\ndeep: {b: &b {<<: *a, x: 3}}\nc: {<<: *b, z: *y}\n")
    assert read_yaml(tmp_path / "a.yaml")["c"] == {"x": 3, "y": [2], "z": [2]}
