format: 1
source: tag
steps: 32
minutes: null
target_return: null
schedule_steps: 32
seed: 0
device: cpu
precision: float32
fused: true
threads: 1
workers: 2
num_envs: 2
env_workers: 0
rollout_steps: 8
init_from: null
algorithm:
  name: ppo
  learning_rate: 0.003
  gamma: 0.95
  gae_lambda: 0.9
  time_horizon: null
  epochs: 2
  minibatches: 1
  clip_range: 0.2
  clip_value: false
  value_coef: 0.5
  entropy_coef: 0.003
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
  blocks: 3
  channels: 32
  encoder: null
policies:
  taggers:
    player: network
    train: true
    init_from: null
    learning_rate: null
  runners:
    player: random
    train: true
    init_from: null
    learning_rate: null
imitation: null
league: null
search:
  method: gumbel
  simulations: 16
  play_simulations: 128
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
  opening_moves: 4
  match_opening_moves: 2
  match_every_steps: 50000
  match_games: 64
  gate: null
  resign: false
  resign_mistakes: 0.05
  resign_playouts: 0.1
curriculum: {}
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
  num_taggers: 2
  num_runners: 2
  grid_length: 10.0
  episode_length: 100
  max_speed: 1.0
  skill_level_tagger: 1.0
  skill_level_runner: 1.0
  min_acceleration: -1.0
  max_acceleration: 1.0
  min_turn: -1.5707963267948966
  max_turn: 1.5707963267948966
  num_acceleration_levels: 10
  num_turn_levels: 10
  edge_hit_penalty: 0.0
  frame: own
  use_full_observation: false
  num_other_agents_observed: 1
  tagging_distance: 0.02
  tag_reward_for_tagger: 1.0
  tag_penalty_for_runner: -1.0
  step_penalty_for_tagger: 0.0
  step_reward_for_runner: 0.0
  end_of_game_reward_for_runner: 1.0
  runner_exits_game_after_tagged: true
  seed: null
  starting_location_x: null
  starting_location_y: null
  starting_directions: null
