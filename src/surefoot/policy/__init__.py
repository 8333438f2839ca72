"""Networks: encoders, memory, action distributions, critics and normalisers. B is a flat batch of agents."""
