format: 1
source: go5
steps: 0
minutes: null
target_return: null
schedule_steps: 4096
seed: 0
device: cpu
precision: float32
fused: true
threads: 1
workers: 1
num_envs: 2
env_workers: 0
rollout_steps: 16
init_from: /made/network.gz
algorithm:
  name: alphazero
  options: {}
  optimizer: adam
  learning_rate: 0.003
  gamma: 0.99
  gae_lambda: 0.95
  time_horizon: null
  epochs: 8
  minibatches: 8
  clip_range: 0.2
  clip_value: false
  value_coef: 1.5
  entropy_coef: 0.0
  max_grad_norm: 2.0
  target_kl: null
  normalize_advantages: true
  normalize_rewards: true
  reward_scale: 1.0
  loss: null
  decay:
    learning_rate: 0.1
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
  hidden: [64, 64]
  activation: tanh
  shared: false
  normalize_observations: true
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
  blocks: 2
  channels: 16
  encoder: null
  encoder_options: {}
policies: {}
imitation: null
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
  simulations: 4
  play_simulations: 4
  seconds: null
  leaves: null
  considered: 8
  c_puct: 1.25
  dirichlet_alpha: null
  dirichlet_share: 0.25
  sampled_moves: 30
  precision: auto
selfplay:
  batch_size: 64
  reuse: 1.0
  replay_size: 500
  replay_start: 64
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
  episodes: 100
  greedy: true
  opponent: random
  max_steps: 10000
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
  size: 5
  komi: 7.5
  komi_spread: 2.0
  score_weight: 0.5
  engine_seconds: 120.0
# End of the settings.
