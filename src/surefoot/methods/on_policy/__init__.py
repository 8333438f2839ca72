"""PPO, A2C, REINFORCE, MAPPO and POCA. Their losses are in `losses.py`."""
