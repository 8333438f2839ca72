"""What a run looked like while it was still finite. It tells apart the causes that share an operator."""

from dataclasses import dataclass

from surefoot.guard.incidents import Origin
from surefoot.guard.values import HUGE


@dataclass
class ScaleFault:
    """A distribution's scale, or a factor of Gaussian noise, was out of range."""

    low: float
    high: float
    origin: Origin | None
    update: int


@dataclass
class History:
    weight_peak: float = 0.0
    weight_growth: float = 1.0  # of the largest weight, over what it was at first (or over 1, if it was smaller)
    action_peak: float | None = None  # of the actions given to an env, and of the means they were drawn around
    action_bound: float | None = None  # the largest magnitude that an env's action space allows
    input_peak: float = 1.0  # of what went into a first layer
    input_leaps: int = 0  # how often that peak has doubled since it left the ordinary
    float16: bool = False
    scale_fault: ScaleFault | None = None

    def saw_action(self, peak: float) -> None:
        if peak == peak:
            self.action_peak = max(self.action_peak or 0.0, peak)

    def saw_input(self, peak: float) -> None:
        if 2 * self.input_peak < peak < float("inf"):
            self.input_peak, self.input_leaps = peak, self.input_leaps + (peak > 1e4)

    @property
    def actions_ran_away(self) -> bool:
        """Where no action is seen as such, inputs that kept growing under ordinary weights are its feedback."""
        if self.action_peak is not None:
            return self.action_peak > HUGE / 1000
        return self.input_peak > HUGE and self.input_leaps >= 3

    @property
    def action_space_unbounded(self) -> bool:
        return (self.action_bound or 0.0) > 1e30
