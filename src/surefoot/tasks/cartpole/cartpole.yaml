# Gymnasium's CartPole-v1, compiled. Solved in a few seconds.
steps: 500000
num_envs: 256
rollout_steps: 32
algorithm:
  learning_rate: 5.0e-3
  gamma: 0.98
  epochs: 4
  minibatches: 4
