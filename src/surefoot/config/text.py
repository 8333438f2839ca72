"""Settings as people write them: YAML files and KEY=VALUE words."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from surefoot.errors import UsageError

MAX_FILE_BYTES = 1_000_000
# YAML 1.1, which PyYAML follows, takes 3e-4 and 1e6 for text. YAML 1.2 and people take them for numbers.
_EXPONENT = ("tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789"))


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    def represent_list(self, data: Iterable[Any]) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=True)


_Loader.add_implicit_resolver(*_EXPONENT)
_Dumper.add_implicit_resolver(*_EXPONENT)
_Dumper.add_representer(list, _Dumper.represent_list)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"{path} is over {MAX_FILE_BYTES:,} bytes, the limit for a settings file.")
        values = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise UsageError(f"{path}, line {line}: {error.problem}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UsageError(f"{path} is not YAML in UTF-8: {str(error).splitlines()[0]}.") from None
    if not isinstance(values, dict):
        raise UsageError(f"{path} should hold `key: value` lines.")
    return values


def to_yaml(values: dict[str, Any]) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def parse_overrides(words: Iterable[str]) -> dict[str, Any]:
    """`KEY=VALUE` words as a dict of dotted keys. Values are YAML."""
    overrides = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals or not key:
            raise UsageError(f"{word}: settings are written KEY=VALUE, as in steps=1e6.")
        try:
            overrides[key] = yaml.load(text, _Loader)
        except (yaml.YAMLError, ValueError):
            raise UsageError(f"{word}: the value is not valid YAML.") from None
    return overrides
