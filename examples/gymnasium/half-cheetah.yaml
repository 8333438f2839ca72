# Needs MuJoCo: pip install "gymnasium[mujoco]"
source: gym:HalfCheetah-v5
steps: 1e6
num_envs: 32
algorithm: {gamma: 0.98, gae_lambda: 0.92}
