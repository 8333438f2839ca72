# 5 taggers learn to catch 20 runners in WarpDrive's tutorial arena, each seeing the world from its own heading.
# The runners move at random; `policies.runners.player=network` makes them learn too.
steps: 2000000
num_envs: 128
rollout_steps: 32
env:
  num_taggers: 5
  num_runners: 20
  tagging_distance: 0.02
  frame: own
  use_full_observation: false
  num_other_agents_observed: 10
algorithm:
  learning_rate: 3.0e-3
  gamma: 0.95
  gae_lambda: 0.9
  epochs: 2
  minibatches: 8
  entropy_coef: 0.003
network:
  activation: relu
policies:
  runners: {player: random}
