"""Finding and reading the files that hold buildings."""
