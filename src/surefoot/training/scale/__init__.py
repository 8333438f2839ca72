"""Past one process: ranks over torch.distributed for on-policy learning, and Ray for self-play and sweeps."""
