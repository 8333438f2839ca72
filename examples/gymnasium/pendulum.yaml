source: gym:Pendulum-v1
steps: 3e5
num_envs: 32
algorithm: {gamma: 0.95, learning_rate: 2e-3}
