# Go on 5x5 by AlphaZero with Gumbel search. Minutes on a laptop.
steps: 300000
env:
  size: 5
algorithm:
  name: alphazero
search:
  considered: 8
selfplay:
  reuse: 6
