# Go on 9x9 by AlphaZero with Gumbel search.
steps: 1500000
env:
  size: 9
algorithm:
  name: alphazero
