"""Two-a-side soccer, after SoccerTwos in Unity ML-Agents."""

PRESETS = {"soccer": "env:Soccer"}
