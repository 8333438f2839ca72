# WarpDrive's tutorial: its observation, A2C and its settings, with both teams learning.
steps: 500000
num_envs: 100
rollout_steps: 100
env:
  num_taggers: 5
  num_runners: 20
  tagging_distance: 0.02
  use_full_observation: false
  num_other_agents_observed: 10
algorithm:
  name: a2c
  gamma: 0.98
  gae_lambda: 1.0
  value_coef: 0.01
  entropy_coef: 0.05
  max_grad_norm: 0.5
  normalize_advantages: false
  normalize_rewards: false
  decay: {learning_rate: 1.0}
network:
  hidden: [256, 256]
  activation: relu
  shared: true
  normalize_observations: false
policies:
  taggers: {learning_rate: 0.002}
  runners: {learning_rate: 0.005}
eval:
  greedy: false
