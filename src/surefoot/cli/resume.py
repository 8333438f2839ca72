"""`surefoot resume`."""

from surefoot.cli.arguments import RunFolder, Settings, Trust


def resume(run: RunFolder, settings: Settings = None, trust: Trust = False) -> None:
    """Go on from a run's last sound checkpoint. `steps` and `minutes` are totals."""
    from surefoot.config.text import parse_overrides
    from surefoot.runs.trust import granted
    from surefoot.training import api, devices

    devices.keep_freed_memory()
    with granted(trust):
        api.go_on(run, parse_overrides(settings or []), api.Audience())
