"""Task-oriented dialogue on MultiWOZ, at the level of dialogue acts: the policy is the system, and the user is simulated."""

PRESETS = {"dialogue": "env:DialogueEnv"}
