# Go on 19x19 by AlphaZero with Gumbel search.
steps: 1500000
env:
  size: 19
algorithm:
  name: alphazero
