# Go on 9x9 by AlphaZero with Gumbel search, sized for a laptop. It learns sooner with imitation.demonstrations. On a
# GPU, add steps=2e7 num_envs=1024 network.blocks=6 network.channels=64 search.simulations=32.
steps: 1000000
rollout_steps: 4
env:
  size: 9
algorithm:
  name: alphazero
  learning_rate: 0.002
network:
  blocks: 5
  channels: 32
search:
  considered: 8
  play_simulations: 400
selfplay:
  batch_size: 128
  replay_size: 150000
  replay_start: 4000
  match_every_steps: 250000
