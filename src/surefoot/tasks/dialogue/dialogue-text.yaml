# Understanding, then imitation of the rule policy, the critic's warm-up, and PPO on acts with understanding's mistakes.
minutes: 20
num_envs: 64
rollout_steps: 16
imitation:
  epochs: 10
  held_out: 0.05
  learning_rate: 2.0e-3
  batch_size: 256
  warmup_steps: 16000
  pull: 0.2 # Near the rule policy, replies stay sensible where people go and the simulated user does not.
algorithm:
  learning_rate: 1.0e-3 # It falls over the whole run, and so is a third of this when PPO begins.
  gamma: 0.98
  gae_lambda: 0.8
  epochs: 2
  minibatches: 2
network:
  hidden: [256, 256]
  activation: relu
  normalize_observations: false # They are bits, and a rare one would be blown up.
eval:
  episodes: 300
