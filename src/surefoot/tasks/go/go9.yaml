# Go on 9x9 by AlphaZero with Gumbel search. It runs on a CPU, but the whole of it takes days there. On a GPU, add
# num_envs=1024.
steps: 20000000
num_envs: 64
rollout_steps: 2
env:
  size: 9
algorithm:
  name: alphazero
  learning_rate: 0.001
network:
  blocks: 6
  channels: 64
search:
  simulations: 32
selfplay:
  replay_size: 250000
  replay_start: 5000
  match_every_steps: 250000
