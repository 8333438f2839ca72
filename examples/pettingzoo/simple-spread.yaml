# Three agents cover three landmarks, by MAPPO on the env's state(). Needs: pip install mpe2
source: mpe2:simple_spread_v4.parallel_env
steps: 300000
num_envs: 32
rollout_steps: 50
algorithm:
  name: mappo
  learning_rate: 0.002
  gamma: 0.9
  gae_lambda: 0.9
  epochs: 8
  minibatches: 4
  entropy_coef: 0.01
