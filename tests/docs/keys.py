"""Writes docs/keys.md from the schema: python -m tests.docs.keys"""

import json
from pathlib import Path

from surefoot import tasks
from surefoot.config.fields import describe
from surefoot.config.schema import describe_keys

PAGE = Path(__file__).parents[2] / "docs" / "keys.md"
HEAD = """# Keys

Give a key as `KEY=VALUE`, in a YAML file or as a keyword argument; [Training](training.md#settings) says how they
combine. These are the defaults below any preset. `surefoot explain PRESET` shows what a preset changes, and a
[`Game`](games.md#settings) has some defaults of its own. This page is written by `python -m tests.docs.keys`.
"""


def table(title, keys):
    def cell(text):
        return text.replace("|", "\\|")

    rows = (
        f"| `{key}` | {'' if default is None else f'`{json.dumps(default, default=str)}`'} | {cell(text)} |\n"
        for key, (default, text) in keys.items()
    )
    return f"\n## {title}\n\n| key | default | |\n|---|---|---|\n{''.join(rows)}"


def page():
    sections, options = {}, {}
    for key, value in describe_keys().items():
        sections.setdefault(key.partition(".")[0] if "." in key else "The run", {})[key] = value
    for preset in sorted(tasks.presets()):
        options.setdefault(tasks.env_class(preset).Options, []).append(preset)
    for model, presets in options.items():
        sections[f"env of {', '.join(presets)}"] = describe(model, "env.")
    return HEAD + "".join(table(title, keys) for title, keys in sections.items())


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
