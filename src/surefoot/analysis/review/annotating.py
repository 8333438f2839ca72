"""A review as SGF: the game's own file, with a comment on each move and a variation at each mistake."""

from typing import Any

from surefoot.analysis.review.judging import NAMES, Mistake, Review, Turn
from surefoot.tasks.go.table import COLOURS, result_text


def _outlook(review: Review, turn: Turn) -> str:
    chance, lead = f"Black's chance of winning: {turn.black_wins:.0%}.", round(turn.black_lead, 1)
    return f"{chance} Score: {result_text(lead) if lead else 'even'}." if review.knows_margin else chance


def _add_variation(review: Review, turn: Turn, parent: Any) -> None:
    table, node = review.table, parent
    for index, action in enumerate(turn.analysis.best.line):
        node = node.new_child()
        point = None if action == table.pass_action else divmod(action, table.size)
        node.set_move(COLOURS[(turn.player + index) % 2], point)
        if index == 0:
            node.add_comment_text(f"The better move. {_outlook(review, turn)}")


def annotated(review: Review, mistakes: list[Mistake]) -> bytes:
    """Comments and variations that were there stay. It changes the review's record."""
    by_number, vertex = {mistake.number: mistake for mistake in mistakes}, review.table.vertex
    worst = ", ".join(str(mistake.number) for mistake in mistakes)
    subject = "mistakes are moves" if len(mistakes) > 1 else "mistake is move"
    summary = f"The largest {subject} {worst}." if mistakes else "No move was a clear mistake."
    review.record.sgf.get_root().add_comment_text(" ".join(["Reviewed by surefoot.", summary, *review.notes]))
    for number, (before, after) in enumerate(zip(review.turns, review.turns[1:], strict=False), 1):
        assert before.move is not None
        node, comment = before.move.node, _outlook(review, after)
        if mistake := by_number.get(number):
            better = vertex(before.analysis.best.action)
            comment += f"\n{NAMES[before.player]} lost {review.cost_text(mistake)}. {better} was better."
            node.set("BM", 1)
            if node.parent is not None and not node.has_setup_stones():
                _add_variation(review, before, node.parent)
        node.add_comment_text(comment)
        node.set_raw("SBKV", f"{100 * after.black_wins:.2f}".encode())  # Sabaki draws its graph from this.
    return review.record.sgf.serialise(wrap=None)
