"""The settings of self-play with tree search, for a `Game`."""

from surefoot.config.fields import Settings


class Search(Settings):
    pass


class SelfPlay(Settings):
    pass
