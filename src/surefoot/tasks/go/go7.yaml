# Go on 7x7 by AlphaZero with Gumbel search. An hour or two on a laptop.
steps: 2000000
env:
  size: 7
algorithm:
  name: alphazero
search:
  considered: 8
selfplay:
  reuse: 6
  replay_size: 200000
  resign: true
  resign_playouts: 0.25
