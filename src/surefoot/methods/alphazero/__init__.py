"""AlphaZero: an actor that turns weights into games, and a buffer and a learner that turn games into weights."""
