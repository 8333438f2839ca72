"""Playing policies in a `BatchEnv`, under the guard."""
