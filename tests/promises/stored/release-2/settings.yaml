source: cartpole
num_envs: 4
algorithm:
  learning_rate: [[0, 3e-4], [1e5, 0]]
