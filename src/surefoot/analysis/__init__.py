"""Go for people: the engines that GUIs and servers drive, and the review of a game."""
