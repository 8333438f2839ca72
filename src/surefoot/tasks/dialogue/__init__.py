"""Task-oriented dialogue on MultiWOZ, in acts or in words: the policy is the system, and the user is simulated."""

PRESETS = {"dialogue": "env:DialogueEnv", "dialogue-text": "text_env:TextDialogueEnv"}
