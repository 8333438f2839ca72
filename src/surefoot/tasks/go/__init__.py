"""Go, learned by self-play, after ELF OpenGo."""

from surefoot.tasks.go import elf

GLOSSARIES = {"ELF": elf.SETTINGS}
PRESETS = dict.fromkeys(("go5", "go7", "go9", "go19"), "game:Go")
