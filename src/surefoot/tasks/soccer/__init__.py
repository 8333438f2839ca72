"""Two-a-side soccer, after SoccerTwos in Unity ML-Agents."""

PRESETS = {"soccer": "env:Soccer"}
UNITY_SCENES = {
    "SoccerTwos": {
        "source": "soccer",
        "num_envs": 8,
        "env": {"observation": "rays", "max_ticks": 5000, "ball_touch": 0, "ball_progress": 0, "ball_approach": 0},
    }
}
