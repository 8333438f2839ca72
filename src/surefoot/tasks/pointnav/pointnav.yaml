# PPO with an LSTM on generated floor plans. `eval` plays other plans, or those of env.maps.
steps: 4.0e+7
num_envs: 512 # Late in a run, noise in the gradient is what holds SPL back.
rollout_steps: 32
env:
  log_depth: true
  trail: true
algorithm:
  optimizer: muon
  # Most of the fall comes early, so that a run that is cut short by `minutes` has settled too.
  learning_rate: [[0, 2.5e-3], [8000000, 1.0e-3], [22000000, 2.5e-4], [40000000, 2.0e-5]]
  gamma: 0.985
  gae_lambda: 0.94
  epochs: 1 # A new step costs less than learning from an old one again.
  minibatches: 4
  entropy_coef: [[0, 0.02], [22000000, 0.005]]
network:
  hidden: [256, 128]
  activation: relu
  shared: true
  memory: lstm
  memory_size: 96
  sequence_length: 32
eval:
  episodes: 1000
  greedy: false # As in Habitat. Sampling also gets the agent out of loops.
