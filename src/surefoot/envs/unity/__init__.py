"""Unity builds and the Editor, through ML-Agents' protocol."""
