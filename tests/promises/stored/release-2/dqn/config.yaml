format: 1
source: cartpole
steps: 32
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
  name: dqn
  options: {}
  optimizer: adam
  learning_rate: 0.001
  gamma: 0.98
  gae_lambda: 0.95
  time_horizon: null
  epochs: 8
  minibatches: 8
  clip_range: 0.2
  clip_value: false
  value_coef: 0.5
  entropy_coef: 0.0
  max_grad_norm: 10.0
  target_kl: null
  normalize_advantages: true
  normalize_rewards: true
  reward_scale: 1.0
  loss: null
  decay:
    learning_rate: 0.1
    clip_range: 1.0
    entropy_coef: 1.0
  buffer_size: 1000000
  batch_size: 8
  learning_starts: 8
  updates_per_step: 0.5
  n_steps: 3
  tau: 0.02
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
  hidden: [4]
  activation: relu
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
  blocks: 3
  channels: 32
  encoder: null
  encoder_options: {}
policies:
  agent:
    player: network
    train: true
    init_from: null
    learning_rate: null
    max_steps: null
    algorithm: {}
    network: {}
    rewards: {}
    cloning: {}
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
  episode_length: 500
# End of the settings.
