# Go on 7x7 by AlphaZero with Gumbel search.
steps: 1500000
env:
  size: 7
algorithm:
  name: alphazero
