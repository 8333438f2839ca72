"""The run folder: checkpoints, metrics, the summary, and the live display."""
