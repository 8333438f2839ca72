"""The manual is true: `sh` blocks and whole Python programs run, and every other command is at least understood."""

import re
import shlex
import shutil

import pytest
import typer

from surefoot import cli, tasks
from surefoot.config.text import parse_overrides
from surefoot.methods.choice import configure
from surefoot.sweeps.space import Space
from tests.docs import keys
from tests.processes import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ONE_UPDATE = ["steps=1", "minutes=null"]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def commands(text):
    """Without those that only show the syntax."""
    lines = re.findall(r"^surefoot [a-z]+ .*", text.replace("\\\n", " "), re.M)
    return [shlex.split(line, comments=True)[1:] for line in lines if not re.search(r"\b(SOURCE|DIR|FILE)\b", line)]


def runs(language, text):
    return language == "sh" or (language == "python" and text.startswith("import "))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page.name != "README.md"), id=page.name)
        for page in PAGES
        if any(runs(*block) for block in blocks(page))
    ],
)
def test_its_examples_run(page, command, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for language, text in (block for block in blocks(page) if runs(*block)):
        if language == "python":
            exec(text, {})
        for words in commands(text):
            status, _, error = command(*words, *(ONE_UPDATE if words[0] == "train" else ()))
            assert status == 0, error


@each_page
def test_its_commands_have_known_flags_and_keys(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    known = typer.main.get_command(cli.app).commands
    for name, *words in (words for _, text in blocks(page) for words in commands(text)):
        given = known[name].make_context(name, words).params
        if given.get("source") in tasks.presets() or str(given.get("source")).startswith(("gym:", "examples/")):
            space = Space.parse(given.get("words") or ())
            for sample in space.samples():
                settings = parse_overrides(given.get("settings") or ()) | space.fixed | sample
                assert configure(given["source"], settings).source


@each_page
def test_its_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M) if anchor else ()
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_page_of_keys_is_up_to_date():
    assert keys.PAGE.read_text(encoding="utf-8") == keys.page(), "Run: python -m tests.docs.keys"
