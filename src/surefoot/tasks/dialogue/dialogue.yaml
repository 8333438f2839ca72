# Imitation, the critic's warm-up, then PPO with a pull toward the imitated policy.
steps: 2.0e+6
threads: 1 # The network is small. On a busy machine, more threads spend their time waiting for each other.
num_envs: 128
rollout_steps: 16
imitation:
  scripted_steps: 10000
  epochs: 20
  positive_weight: 2.0
  learning_rate: 2.0e-3
  batch_size: 64
  warmup_steps: 8000
  pull: 0.02
algorithm:
  learning_rate: 1.0e-3
  gamma: 0.97
  gae_lambda: 0.8
  epochs: 2
  minibatches: 4
network:
  hidden: [128, 128]
  activation: relu
  normalize_observations: false # They are bits, and a rare one would be blown up.
eval:
  episodes: 1000
