"""`surefoot resume`."""

from surefoot.cli.arguments import RunFolder, Settings


def resume(run: RunFolder, settings: Settings = None) -> None:
    """Go on from a run's last sound checkpoint. `steps` and `minutes` are totals."""
    from surefoot.config.text import parse_overrides
    from surefoot.training import api, devices

    devices.keep_freed_memory()
    api.go_on(run, parse_overrides(settings or []), api.Audience())
