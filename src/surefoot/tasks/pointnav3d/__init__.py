"""PointNav in 3D: walk through a building to a goal by its bearing and a depth camera, then stop."""

PRESETS = {"pointnav3d": "env:PointNav3D"}
