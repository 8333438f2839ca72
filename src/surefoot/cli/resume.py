"""`surefoot resume`."""

from surefoot.cli.arguments import RunFolder, Settings, Trust


def resume(run: RunFolder, settings: Settings = None, trust: Trust = False) -> None:
    """Go on from a run's last sound checkpoint. `steps` and `minutes` are totals."""
    from surefoot.api.train import go_on
    from surefoot.config.text import parse_overrides
    from surefoot.runs.trust import granted
    from surefoot.runtime import devices

    devices.keep_freed_memory()
    with granted(trust):
        go_on(run, parse_overrides(settings or []))
