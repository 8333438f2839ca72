"""Fast reinforcement learning that does not lose a run to a bad number.

The public names are imported on first use, so that `surefoot --help` is quick and `surefoot.guard` runs with
torch and NumPy alone.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_PUBLIC = {
    "train": "surefoot.api.train",
    "resume": "surefoot.api.train",
    "evaluate": "surefoot.api.evaluate",
    "export": "surefoot.api.export",
    "render": "surefoot.api.render",
    "report": "surefoot.api.report",
    "load": "surefoot.api.load",
    "import_network": "surefoot.api.import_network",
    "review": "surefoot.api.review",
    "watch": "surefoot.guard",
    "parallel_env": "surefoot.tasks.pettingzoo",
    "LiveRun": "surefoot.training.callbacks",
    "Config": "surefoot.config.schema",
    "Algorithm": "surefoot.training.algorithm",
    "Samples": "surefoot.training.algorithm",
    "LossInputs": "surefoot.methods.on_policy.own_loss",
    "BatchEnv": "surefoot.envs.batch",
    "Group": "surefoot.envs.batch",
    "CompiledEnv": "surefoot.envs.kernels.compiled",
    "Options": "surefoot.envs.kernels.compiled",
    "Setup": "surefoot.envs.batch",
    "over": "surefoot.envs.kernels.phases",
    "uniform": "surefoot.envs.kernels.streams",
    "below": "surefoot.envs.kernels.streams",
    "Game": "surefoot.envs.game",
    "PadSequences": "surefoot.envs.adapters.wrappers.sequences",
    "check_env": "surefoot.api.check_env",
    "SurefootError": "surefoot.errors",
    "UsageError": "surefoot.errors",
    "EnvError": "surefoot.errors",
    "StorageError": "surefoot.errors",
    "NumericalFault": "surefoot.errors",
    "Interrupted": "surefoot.errors",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'surefoot' has no attribute {name!r}")
    return getattr(import_module(_PUBLIC[name]), name)


def __dir__() -> list[str]:
    return __all__
