"""Go, learned by self-play, after ELF OpenGo."""

PRESETS = dict.fromkeys(("go5", "go7", "go9", "go19"), "game:Go")
