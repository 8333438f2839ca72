"""What ELF OpenGo's settings mean, and what takes their place. For `surefoot explain` and docs/go-elf.md."""

SETTINGS = {
    "batchsize": (
        "On the server, positions in each SGD step. It must be a multiple of 64, because the samplers send groups of "
        "64: with less, a batch stays empty and an assertion fails. On a client, the largest inference batch.",
        "`selfplay.batch_size` for learning and `num_envs` for inference. Any size works.",
    ),
    "num_games": (
        "Concurrent threads, not a total: games on a client, batch samplers on the server.",
        "`num_envs` games are played side by side. Sampling needs no threads.",
    ),
    "suicide_after_n_games": ("A client stops after this many games.", "`steps` or `minutes`."),
    "num_reader": (
        "The number of replay queues, which must be even: Black's wins go to the odd ones and White's to the others.",
        "There is one buffer. It is not balanced by colour, which would starve it on a board where Black always wins.",
    ),
    "q_min_size": (
        "Games that every queue needs before training starts: 200 in each of 50 queues are 10,000 games.",
        "`selfplay.replay_start`, in positions and in all.",
    ),
    "q_max_size": (
        "Games in each queue before the oldest is dropped.",
        "`selfplay.replay_size`, in positions and in all. The buffer grows toward it by `selfplay.replay_growth`.",
    ),
    "num_minibatch": (
        "SGD steps between checkpoints. `save-N.bin` has had N steps.",
        "`selfplay.reuse` sets how much is learned for each move, and `checkpoint.every_seconds` when to save.",
    ),
    "num_episode": ("The number of checkpoints to train for.", "`steps` or `minutes`."),
    "eval_num_games": (
        "Games in the gating match, of which a new model must win 55%. 0 turns gating off.",
        "`selfplay.match_games`. Gating is off unless you set `selfplay.gate`, as to 0.55.",
    ),
    "selfplay_async": (
        "Lets a client change its weights in the middle of a game.",
        "Always so: games go on with the new weights after every `rollout_steps` moves.",
    ),
    "mcts_rollout_per_thread": (
        "Simulations of each search thread for each move. The first only expands the root, so with 1 no move need be "
        "visited, and the target is 0/0.",
        "`search.simulations`, in all. The root is expanded before the first, so 1 gives a valid target.",
    ),
    "num_cooldown": (
        "Forward-only batches that estimate batch normalisation's statistics anew before each checkpoint.",
        "Nothing: the network has no batch normalisation.",
    ),
    "bn_momentum": (
        "Of those statistics. 0 means a cumulative average, and does not freeze them.",
        "Nothing: the network has no batch normalisation.",
    ),
    "ply_pass_enabled": (
        "Search may not pass before this move.",
        "Nothing: a pass is always legal, and search sees the count that a second one would lead to.",
    ),
}
