"""A network of the env's own, between the world and the observation, such as one that turns words into acts.

It learns from labelled examples in the first stage of a run, and is stored beside the policies.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

Tensors = Mapping[str, Any]


class Course(NamedTuple):
    """The stage ends at whichever of its two limits comes first."""

    share: float
    """Of the run's budget."""
    steps: int
    learning_rate: float


class Perception(ABC):
    """It has no network until `begin`, `restore` or `follow` is called, and the env must be playable before that."""

    name: str
    """Of its stage, its metrics and its weights in a checkpoint."""
    course: Course

    @property
    @abstractmethod
    def network(self) -> Any:
        """A torch module with `loss(minibatch)`. The env class's `perception_network(description)` builds another."""

    @property
    @abstractmethod
    def notes(self) -> list[str]:
        """Lines that tell the user what it learns from."""

    @abstractmethod
    def begin(self) -> None:
        """Take the first weights of a new run."""

    @abstractmethod
    def restore(self, description: Mapping[str, Any], weights: Tensors) -> None: ...

    @abstractmethod
    def follow(self, other: "Perception") -> None:
        """Use the network of another env of the same run."""

    @abstractmethod
    def description(self) -> dict[str, Any]:
        """JSON values. With `weights`, they are all that `restore` needs."""

    @abstractmethod
    def weights(self) -> dict[str, Any]: ...

    @abstractmethod
    def minibatches(self, count: int, seed: int) -> list[dict[str, Any]]: ...

    @abstractmethod
    def finish(self, steps: int) -> None:
        """The stage is over, after so many gradient steps. From the next reset on, the env may play otherwise."""

    @abstractmethod
    def scores(self) -> dict[str, float]:
        """On examples that it has not learned from."""
