"""The network that turns words into acts: how it is built, trained, checked and stored."""
