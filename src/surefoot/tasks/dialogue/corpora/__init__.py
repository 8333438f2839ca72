"""Where the databases, goals and recorded dialogues come from."""
