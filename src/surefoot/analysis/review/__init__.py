"""The review of a recorded game, as a page or as SGF."""
