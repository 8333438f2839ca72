"""The settings of self-play with tree search, for a `Game`."""

from typing import Literal

from pydantic import Field

from surefoot.config.fields import Count, NonNegative, Positive, Settings, Share, Whole

MAX_SIMULATIONS = 100_000


class Search(Settings):
    method: Literal["gumbel", "puct"] = Field(
        "gumbel", description="gumbel improves the policy with few simulations; puct is AlphaZero's and ELF's rule."
    )
    simulations: Count = Field(16, le=MAX_SIMULATIONS, description="For each move of self-play and of rating matches.")
    play_simulations: Whole = Field(
        128, le=MAX_SIMULATIONS, description="For each move in `eval`, `gtp` and `load`; 0 plays the network alone."
    )
    seconds: Positive | None = Field(
        None, le=86_400, description="Time for each move of play or of a review, in place of `play_simulations`."
    )
    leaves: Count | None = Field(
        None, le=4096, description="Positions that the search of one game evaluates at once; by default, by the device."
    )
    considered: Count = Field(
        16, le=1024, description="Gumbel: the moves that the root compares, if it has as many simulations."
    )
    c_puct: Positive = Field(1.25, description="PUCT: the weight of the prior against the value.")
    dirichlet_alpha: Positive | None = Field(
        None, description="PUCT: concentration of the root's noise; by default 10.83 shared among the legal moves."
    )
    dirichlet_share: Share = Field(0.25, description="PUCT: the share of noise in the root's prior, in self-play.")
    sampled_moves: Whole = Field(30, description="PUCT: self-play samples this many first moves by their visits.")
    precision: Literal["auto", "float32", "bfloat16", "float16"] = Field(
        "auto", description="Of the network during search. auto is bfloat16 where the hardware has it, else float32."
    )


class SelfPlay(Settings):
    batch_size: Count = Field(256, le=2**16, description="Positions in each gradient step.")
    reuse: Positive = Field(4.0, le=1000, description="Positions that are trained on for each one that is played.")
    replay_size: Count = Field(100_000, description="Positions that the replay buffer holds, at most.")
    replay_start: Count = Field(2_000, description="Positions that it needs before learning starts.")
    replay_growth: Share = Field(0.3, description="It holds `replay_start` plus this share of all positions so far.")
    value_lambda: Share = Field(
        0.9, description="Blends later search values into the value's target. With 1 it is the game's result alone."
    )
    ownership_coef: NonNegative = Field(1.5, description="Weight of predicting who ends up with each point.")
    weight_decay: Share = Field(0.01, description="Decoupled, as in AdamW.")
    fine_tuning_rate: Positive = Field(
        2e-5, description="The learning rate of an imported network, which the rate of a new one would ruin."
    )
    opening_moves: Whole = Field(4, le=100, description="Self-play starts with up to this many random moves.")
    match_opening_moves: Whole = Field(2, le=100, description="Random moves that open each pair of games in a match.")
    match_every_steps: Count | None = Field(
        50_000, description="Steps between matches against the last accepted network, which give the Elo rating."
    )
    match_games: Count = Field(64, le=10_000, description="Games in such a match.")
    gate: Share | None = Field(
        None, description="If set, self-play takes a new network only once it scores this share in such a match."
    )
    resign: bool = Field(False, description="Give up lost games in self-play, below a calibrated threshold.")
    resign_mistakes: Share = Field(0.05, description="The share of winners who would have resigned at the threshold.")
    resign_playouts: Share = Field(0.1, gt=0, description="The share of games that are played out to calibrate it.")
