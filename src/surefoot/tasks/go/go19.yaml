# Go on 19x19 with the network size of ELF OpenGo. The batches are small so that it starts on any machine, but only
# many GPUs can teach it to play.
steps: 1000000000
num_envs: 8
rollout_steps: 1
env:
  size: 19
algorithm:
  name: alphazero
  learning_rate: 0.0002
network:
  blocks: 20
  channels: 256
search:
  simulations: 32
selfplay:
  batch_size: 16
  replay_size: 50000
  match_every_steps: 5000000
