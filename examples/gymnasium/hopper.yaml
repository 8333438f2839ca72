# Needs MuJoCo: pip install "gymnasium[mujoco]"
source: gym:Hopper-v5
steps: 1e6
num_envs: 32
algorithm: {gamma: 0.995, gae_lambda: 0.97}
