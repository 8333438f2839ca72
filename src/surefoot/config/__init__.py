"""The typed settings of a run, and how files and overrides become them."""
