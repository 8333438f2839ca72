# PPO with an LSTM on generated floor plans. `eval` plays other plans, or those of env.maps.
steps: 3.0e+7
num_envs: 256
rollout_steps: 32
env:
  log_depth: true
algorithm:
  learning_rate: 2.0e-3
  gamma: 0.99
  gae_lambda: 0.9
  epochs: 1
  minibatches: 4
  entropy_coef: 0.02
network:
  hidden: [128, 96]
  activation: relu
  shared: true
  memory: lstm
  memory_size: 96
  sequence_length: 32
eval:
  episodes: 1000
  greedy: false
