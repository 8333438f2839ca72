# PPO with an LSTM on generated buildings. `eval` plays other buildings, or those of env.scenes.
steps: 5.0e+6
num_envs: 256
rollout_steps: 32
env:
  resolution: 32
  image: false # The network gets ranges that are worked out from it, which cost less than a CNN.
  ranges: true
  trail: true
algorithm:
  optimizer: muon
  learning_rate: 2.5e-3
  gamma: 0.985
  gae_lambda: 0.94
  epochs: 1
  minibatches: 4
  entropy_coef: 0.02
  decay:
    learning_rate: 0.02
    entropy_coef: 0.25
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
