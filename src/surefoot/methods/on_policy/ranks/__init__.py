"""The same training on several processes, which share their gradients."""
