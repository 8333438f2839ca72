# Go on 5x5 by AlphaZero with Gumbel search.
steps: 1500000
env:
  size: 5
algorithm:
  name: alphazero
