"""Task-oriented dialogue on MultiWOZ, in dialogue acts: the policy is the system, and the user is simulated."""

PRESETS = {"dialogue": "env:DialogueEnv"}
