"""A run's network as a Go player, on boards of any size that it can play."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from surefoot.config import layers
from surefoot.config.schema import Config
from surefoot.errors import UsageError
from surefoot.methods.alphazero.networks import METHOD, game_for, load_network
from surefoot.methods.alphazero.players import move_limits, one_game_search
from surefoot.policy.board import BoardSpec
from surefoot.runs.checkpoints import find_checkpoint, method_name
from surefoot.runs.folder import Folder
from surefoot.runtime.devices import borrowed_torch
from surefoot.search.one_game import Limits, OneGameSearch
from surefoot.sources.making import make_game
from surefoot.sources.stored import stored_settings
from surefoot.tasks.go.game import Go
from surefoot.tasks.go.inputs import leela
from surefoot.tasks.go.rule_sets import TROMP_TAYLOR, RuleSet
from surefoot.tasks.go.table import Table

_log = logging.getLogger("surefoot")


@dataclass
class Analyst:
    search_on: Callable[[int], OneGameSearch]
    """By the size of the board. Raises UsageError for one that the network cannot play."""
    size: int
    komi: float
    limits: Limits
    """For a move without a clock."""
    ceiling: Limits
    """For a move with one: those of the limits that the user has given."""
    fixed_komi: float | None
    """The only one that the network knows, if it does not see the komi."""

    def new_table(self, size: int, komi: float, rule_set: RuleSet = TROMP_TAYLOR) -> Table:
        game = self.search_on(size).game
        assert isinstance(game, Go)
        return Table(game.board, komi, rule_set)

    def caveat(self, komi: float) -> str:
        if self.fixed_komi in (None, komi):
            return ""
        return f"This network judges every position as if the komi were {self.fixed_komi:g}, and here it is {komi:g}."


def open_analyst(run: Folder, which: str | int, settings: Mapping[str, Any]) -> tuple[Analyst, Config]:
    found, given = find_checkpoint(run, which), layers.layer(settings)
    refusal = UsageError(f"{run} was not trained on Go, and this command knows no other game.")
    if method_name(found.record) != METHOD:
        raise refusal
    _, config = stored_settings(run, given, unused=["eval"])
    if not isinstance(first := make_game(config), Go):
        raise refusal
    family = BoardSpec(**found.record["board"]).family
    searches: dict[int, OneGameSearch] = {}

    def search_on(size: int) -> OneGameSearch:
        if size not in searches:
            game = Go(first.options.model_copy(update={"size": size}))
            with borrowed_torch(torch.device("cpu"), 0):
                network = load_network(found, game)
            if not family and size != found.record["board"]["width"]:
                _log.warning("This network was not trained on %dx%d, and is weaker there.", size, size)
            searches.clear()
            searches[size] = one_game_search(game_for(network, game), network, config)
        return searches[size]

    limits = move_limits(config.search)
    is_given = {"play_simulations", "seconds"} & set(given.get("search") or {})
    fixed_komi = leela.KOMI if family == "leela" else None
    return Analyst(
        search_on, first.size, first.options.komi, limits, limits if is_given else Limits(), fixed_komi
    ), config
