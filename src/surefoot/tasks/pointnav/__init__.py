"""PointNav in 2D: walk to a goal by its bearing and a depth scan, then stop."""

PRESETS = {"pointnav": "env:PointNav"}
