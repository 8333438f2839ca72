# 4 taggers and one runner on 21 x 21 cells, with both teams learning. WarpDrive's example has env.grid_length=100.
steps: 2000000
num_envs: 256
rollout_steps: 32
env:
  num_taggers: 4
  grid_length: 20
  tag_penalty_for_runner: 5
algorithm:
  learning_rate: 3.0e-3
  gamma: 0.98
  epochs: 2
  minibatches: 8
  entropy_coef: 0.01
network:
  activation: relu
eval:
  greedy: false
