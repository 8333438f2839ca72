# Needs Box2D: pip install "gymnasium[box2d]"
source: gym:LunarLander-v3
steps: 1e6
num_envs: 32
rollout_steps: 256
algorithm: {gamma: 0.999, gae_lambda: 0.98, epochs: 4, minibatches: 16, learning_rate: 2e-3, entropy_coef: 0.005}
