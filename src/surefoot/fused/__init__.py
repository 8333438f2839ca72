"""The fast path: plain MLP policies on a CPU, as Numba kernels with a backward pass written by hand.

Nothing here decides what is learned. `policy/` and `algorithms/` define that, and tests hold these kernels to them.

    lanes     a vector of float32 that lives in registers
    matrices  products and activations over such vectors
    mlp       the layers, forward and backward, on a tile of rows that stays in the cache
    heads     the action distribution: its samples, its log-probabilities and their gradients
    sampling  one step of a rollout
    learning  one gradient step
    attention, poca  MA-POCA's critic: its estimates and its gradient
    operations, recurrent  an LSTM or a GRU, in a network that torch otherwise runs
    columns   for learners with several networks: one MLP on a minibatch, straight from the flat weights
    q_learning  what SAC and TD3 do between their networks

`rollouts/fused_play.py` and `methods/on_policy/fused_gradient.py` join them to the collector and the learner.
"""
