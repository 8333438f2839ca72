"""One player's clock, and how much of it to spend on a move."""

import math
from dataclasses import dataclass

LAG_SECONDS, LAG_SHARE = 0.5, 0.25
"""What is held back for the way to the server: the lesser of these."""
MOVES_FOR_EACH_EMPTY_POINT, FEWEST_MOVES_LEFT = 0.35, 12


@dataclass
class Clock:
    main: float = math.inf
    """Seconds that are left."""
    period: float = 0.0
    """Seconds for each `stones` moves after that."""
    stones: int = 1
    has_periods: bool = False
    """In Japanese byo-yomi, `time_left` counts periods, and each move has a whole one."""
    increment: float = 0.0

    def __post_init__(self) -> None:
        self._period_left, self._stones_left = self.period, self.stones

    def tell(self, seconds: float, stones: int) -> None:
        """GTP's `time_left`, in which 0 stones mean the main time."""
        if not stones:
            self.main = seconds
            return
        self.main, self.period = 0.0, self.period or seconds
        self._period_left, self._stones_left = seconds, 1 if self.has_periods else stones

    def spend(self, seconds: float) -> None:
        """For a controller that sends no `time_left`."""
        overtime, self.main = seconds - self.main, max(0.0, self.main - seconds) + self.increment
        if overtime > 0:
            self._period_left, self._stones_left = self._period_left - overtime, self._stones_left - 1
        if self._stones_left <= 0:
            self._period_left, self._stones_left = self.period, self.stones

    def budget(self, empty_points: int) -> float:
        """Seconds for the next move."""
        moves = max(FEWEST_MOVES_LEFT, MOVES_FOR_EACH_EMPTY_POINT * empty_points)
        overtime = max(0.0, self._period_left) / self._stones_left
        seconds = min(self.main / moves + self.increment, self.main) + overtime
        return seconds - min(LAG_SECONDS, LAG_SHARE * seconds)


def _numbers(words: tuple[str, ...], count: int) -> list[float]:
    numbers = [float(word) for word in words]
    if len(numbers) != count or not all(0 <= number < math.inf for number in numbers):
        raise ValueError
    return numbers


def clock_for(system: str, *words: str) -> Clock:
    """From the arguments of `kgs-time_settings` or `kata-time_settings`. Raises ValueError."""
    if system == "none":
        return Clock()
    if system == "absolute":
        return Clock(_numbers(words, 1)[0])
    if system == "fischer":
        main, increment = _numbers(words, 2)
        return Clock(main, increment=increment)
    main, period, count = _numbers(words, 3)
    if system == "byoyomi":
        return Clock(main, period if count else 0.0, has_periods=True)
    if system != "canadian":
        raise ValueError
    # GTP says "no limit" with a period that has no stones, and some controllers with no time at all.
    return Clock() if (period and count < 1) or not (main or period) else Clock(main, period, max(1, int(count)))
