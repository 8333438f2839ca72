"""Running somebody's program under the guard."""
