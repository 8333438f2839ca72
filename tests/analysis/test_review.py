import pytest
from sgfmill import sgf

import surefoot
from surefoot.analysis.review.annotating import annotated
from surefoot.analysis.review.judging import review_game
from surefoot.analysis.review.page import page
from surefoot.tasks.go.records.sgf import read_game
from tests.analysis.analysts import analyst, greedy
from tests.api.test_report import BROWSER, MARKUP, OFFLINE
from tests.games import SMALL
from tests.tasks.go.published import leela_bytes, saved

NAME = f"{MARKUP}</script>"
GAME = f"(;SZ[5]PB[{NAME}]RU[Chinese]AB[ab][bb][cb]AW[aa][ba][ca][db]C[Ours.];W[ee];B[ae]C[Hm.];W[da](;B[de])(;B[be]))"
"""Three white stones are in atari at D5. White leaves them, Black does too, and then White connects."""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "game.sgf").write_text(GAME)
    return tmp_path / "game.sgf"


@pytest.fixture
def review(file):
    return review_game(analyst(greedy, simulations=150), read_game(file))


def test_the_missed_capture_is_the_largest_mistake(review):
    largest = next(mistake for mistake in review.mistakes(2) if mistake.number == 2)
    assert largest.points_lost == pytest.approx(3, abs=1)
    assert largest.chance_lost > 0.2
    assert review.table.vertex(review.turns[1].analysis.best.action) == "D5"
    assert review.notes == ["The file gives no komi, so it is taken to be 0."]


def test_the_sgf_keeps_the_game_and_its_comments_and_gains_the_better_line(review):
    root, first, second, third, fourth = sgf.Sgf_game.from_bytes(
        annotated(review, review.mistakes(2))
    ).get_main_sequence()
    assert (root.get("PB"), len(third), fourth.get_move()) == (NAME, 2, ("b", (0, 3)))
    assert root.get("C").startswith("Ours.")
    assert second.get("C").startswith("Hm.")
    assert "D5 was better" in second.get("C")
    assert first[1].get_move() == ("b", (4, 3))


@pytest.mark.slow
@pytest.mark.skipif(BROWSER is None, reason="there is no browser: apt-get install chromium")
def test_the_page_works_alone_in_a_browser_and_names_stay_text(review, tmp_path):
    (path := tmp_path / "a.html").write_bytes(page(review, review.mistakes(2), "150 simulations"))
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=BROWSER, args=OFFLINE).new_page(offline=True)
        asked, complaints = [], []
        tab.on("request", lambda request: asked.append(request.url))
        tab.on("console", lambda message: complaints.append(message.text))
        tab.on("pageerror", lambda error: complaints.append(error))
        tab.goto(path.as_uri())
        tab.click("[data-turn='1']")
        assert "Move 2: Black played A1 and lost" in tab.inner_text("#status")
        assert (tab.locator(".stone").count(), tab.locator(".curve .line").count()) == (8, 2)
        tab.hover(".hint.best")
        assert tab.locator("#line .stone").count() > 1
        tab.keyboard.press("End")
        assert tab.inner_text("#status") == "The end, after 4 moves."
        assert (NAME in tab.inner_text("h1"), tab.locator(".planted").count()) == (True, 0)
        assert (asked, complaints) == ([path.as_uri()], [])


def test_a_network_without_a_score_gets_no_such_curve_and_a_note_on_the_komi(file, tmp_path):
    run = surefoot.import_network(saved(tmp_path / "a.txt", leela_bytes(size=5, hidden=4)), tmp_path / "run")
    html = surefoot.review(run, file, tmp_path / "a.html", search={"play_simulations": 2}).read_text()
    assert ('id="wins"' in html, 'id="lead"' in html, "as if the komi were 7.5" in html) == (True, False, True)


@pytest.mark.parametrize(
    ("text", "output", "message"),
    [
        (GAME, "game.sgf", "is the game itself"),
        (GAME, "a.pdf", "should end in"),
        (GAME * 2, "a.sgf", "holds 2 games. Choose one with --game"),
        ("(;SZ[5];B[aa];W[aa])", "a.sgf", "game.sgf has A5 as move 2, and the point is taken"),
        ("hello", "a.html", "is not SGF"),
    ],
    ids=range(5),
)
def test_bad_input_is_refused_and_nothing_is_written(text, output, message, file, tmp_path):
    file.write_text(text)
    run = surefoot.train("go5", tmp_path / "run", steps=0, **SMALL)
    with pytest.raises(surefoot.UsageError, match=message):
        surefoot.review(run, file, tmp_path / output)
    assert (file.read_text(), len(list(tmp_path.iterdir()))) == (text, 2)


@pytest.mark.parametrize("game", ["HA[3];B[bb];B[dd];B[bd]", ";B[cc];AW[aa:ea]"], ids=["handicap", "setup"])
def test_nobody_is_blamed_for_stones_that_are_set_up(game, file):
    file.write_text(f"(;SZ[5]RU[Chinese]{game})")
    assert review_game(analyst(greedy, simulations=8), read_game(file)).mistakes(5) == []
