"""A copy of the metrics for Weights & Biases. Whatever goes wrong there costs one warning, and never the run."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from surefoot.config.layers import as_stored
from surefoot.config.schema import Config
from surefoot.config.secrets import masked, secrets_in
from surefoot.config.variables import expand
from surefoot.errors import import_extra


class WandBLog:
    def __init__(self, config: Config, folder: Path, run_id: str, warn: Callable[[str], None]) -> None:
        """A resumed run has the same `run_id`, and goes on in the same charts."""
        assert config.wandb is not None
        self._warn, self._run, self._failed = warn, None, False
        with self._harmless():
            wandb = import_extra("wandb", "wandb")
            given, command = as_stored(config), {"words": sys.argv}
            # W&B's metadata holds the command line as it was typed.
            private = masked(command) != command or any(secret in " ".join(sys.argv) for secret in secrets_in(given))
            # With its console on, W&B would take over the live display.
            settings = wandb.Settings(console="off", silent=True, x_disable_meta=private)
            details = {"id": run_id, "name": folder.resolve().name, "config": masked(given)}
            details |= {name: value and expand(value) for name, value in config.wandb}
            self._run = wandb.init(dir=str(folder), resume="allow", settings=settings, **details)
            # Its own step may never go back, but a resumed run repeats the steps after its checkpoint.
            self._run.define_metric("*", step_metric="step")

    @contextlib.contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._failed:
                self._warn(f"Weights & Biases failed, and the run goes on without it. {type(error).__name__}: {error}")
            self._failed = True

    def write(self, row: dict[str, Any]) -> None:
        if self._run and not self._failed:
            with self._harmless():
                self._run.log({key: value for key, value in row.items() if isinstance(value, int | float)})

    def close(self) -> None:
        if self._run:
            with self._harmless():
                self._run.finish()
