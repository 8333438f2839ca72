# 2 v 2 soccer by MA-POCA and self-play, on the compact observation with shaping. `eval` scores real goals only.
steps: 6000000
num_envs: 256
rollout_steps: 32
env:
  observation: compact
  ball_progress: 0.5
  ball_approach: 0.3
algorithm:
  name: poca
  learning_rate: 0.004
  gamma: 0.98
  gae_lambda: 0.9
  epochs: 1  # A new step costs far less than another pass through the critic.
  minibatches: 16
  entropy_coef: 0.01
  decay:
    learning_rate: 0.1
network:
  hidden: [64, 64]
  activation: relu
league:
  save_steps: 250000
  swap_steps: 8192
  team_change: 1000000
eval:
  opponent: scripted
  episodes: 400
