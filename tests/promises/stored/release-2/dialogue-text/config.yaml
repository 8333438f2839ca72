format: 1
source: dialogue-text
steps: 512
minutes: null
target_return: null
schedule_steps: null
seed: 0
device: cpu
precision: float32
fused: true
threads: 1
workers: 1
num_envs: 2
env_workers: 0
rollout_steps: 8
init_from: null
algorithm:
  name: ppo
  options: {}
  optimizer: adam
  learning_rate: 0.001
  gamma: 0.98
  gae_lambda: 0.8
  time_horizon: null
  epochs: 2
  minibatches: 1
  clip_range: 0.2
  clip_value: false
  value_coef: 0.5
  entropy_coef: 0.0
  max_grad_norm: 0.5
  target_kl: null
  normalize_advantages: true
  normalize_rewards: true
  reward_scale: 1.0
  loss: null
  decay:
    learning_rate: 0.05
    clip_range: 1.0
    entropy_coef: 1.0
  buffer_size: null
  batch_size: 256
  learning_starts: 1000
  updates_per_step: 0.5
  n_steps: 1
  tau: 0.005
  target_update_interval: 1
  policy_delay: 1
  exploration: null
  noise_steps: 0.0
  target_noise: 0.2
  target_noise_clip: 0.5
  temperature: 0.2
  learn_temperature: true
  target_entropy: -1.0
  target_entropy_share: 0.2
  hindsight: false
  hindsight_goals: 4
network:
  hidden: [1]
  activation: relu
  shared: false
  normalize_observations: false
  log_std: -0.5
  memory: null
  memory_size: 64
  sequence_length: 16
  vision: simple
  scans: []
  entities: null
  boards: null
  goals: null
  channels_last: null
  blocks: 3
  channels: 32
  encoder: null
  encoder_options: {}
policies:
  system:
    player: network
    train: true
    init_from: null
    learning_rate: null
    max_steps: null
    algorithm: {}
    network: {}
    rewards: {}
    cloning: {}
imitation:
  demonstrations: task
  scripted_steps: 50000
  held_out: 0.05
  epochs: 10
  patience: 3
  learning_rate: 0.002
  batch_size: 256
  positive_weight: 1.0
  warmup_steps: 16000
  pull: 0.2
cloning: null
rewards:
  env:
    strength: 1.0
  curiosity: null
  rnd: null
  gail: null
league: null
search:
  method: gumbel
  simulations: 16
  play_simulations: 128
  seconds: null
  leaves: null
  considered: 16
  c_puct: 1.25
  dirichlet_alpha: null
  dirichlet_share: 0.25
  sampled_moves: 30
  precision: auto
selfplay:
  batch_size: 256
  reuse: 4.0
  replay_size: 100000
  replay_start: 2000
  replay_growth: 0.3
  value_lambda: 0.9
  ownership_coef: 1.5
  weight_decay: 0.01
  fine_tuning_rate: 2.0e-05
  opening_moves: 4
  match_opening_moves: 2
  match_every_steps: 50000
  match_games: 64
  gate: null
  resign: false
  resign_mistakes: 0.05
  resign_playouts: 0.1
curriculum: {}
info:
  sum: []
  mean: []
eval:
  every_steps: null
  episodes: 2
  greedy: true
  opponent: self
  max_steps: 20
  transcripts: 0
checkpoint:
  every_seconds: 60.0
  every_steps: null
  keep: 1
guard:
  enabled: true
  on_fault: recover
  fault_reward: null
  max_fault_rate: 0.05
  max_failed_updates: 5
  stall_seconds: 20.0
ranks:
  cut_stragglers: null
  timeout_seconds: 1800.0
ray:
  address: null
  max_lag: 2
  timeout_seconds: 1800.0
  gpus: 0.25
wandb: null
env:
  data: null
  split: null
  extra_cost: 0.3
  encoder: /made/encoder
  understanding_share: 0.7
  understanding_steps: 2
  understanding_rate: 0.0003
  rule_dialogues: 4
  words: true
# End of the settings.
