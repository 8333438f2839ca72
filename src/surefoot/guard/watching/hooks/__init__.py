"""The places at which a Watcher looks into a foreign program. Each file installs its own hooks."""
