"""Settings as people write them: YAML files and KEY=VALUE words."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from surefoot.config.bounded_yaml import MAX_DEPTH, Bounded, Unbounded
from surefoot.errors import UsageError

MAX_FILE_BYTES = 1_000_000
MAX_DIGITS = 1000
# YAML 1.1, which PyYAML follows, takes 3e-4 and 1e6 for text. YAML 1.2 and people take them for numbers.
_EXPONENT = ("tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789"))


class _Loader(Bounded, yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Keys are compared before `<<` merges others in, since a mapping may override those."""
        node, seen = super().compose_mapping_node(anchor), set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if (key.tag, key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add((key.tag, key.value))
        return node

    def construct_yaml_int(self, node: yaml.ScalarNode) -> int:
        if len(node.value) > MAX_DIGITS:
            raise Unbounded(problem=f"a number has over {MAX_DIGITS:,} digits, the limit", problem_mark=node.start_mark)
        return super().construct_yaml_int(node)


class _Dumper(yaml.SafeDumper):
    def represent_list(self, data: Iterable[Any]) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=True)


_Loader.add_implicit_resolver(*_EXPONENT)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_yaml_int)
_Dumper.add_implicit_resolver(*_EXPONENT)
_Dumper.add_representer(list, _Dumper.represent_list)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise UsageError(f"{path} is over {MAX_FILE_BYTES:,} bytes, the limit for a settings file.")
        values = yaml.load(text, _Loader)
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
        if key.count(".") >= MAX_DEPTH:
            raise UsageError(f"{key[:40]}...: the key has over {MAX_DEPTH} parts, the limit.")
        try:
            overrides[key] = yaml.load(text, _Loader)
        except Unbounded as error:
            raise UsageError(f"{key}: {error.problem}.") from None
        except (yaml.YAMLError, ValueError):
            raise UsageError(f"{word}: the value is not valid YAML.") from None
    return overrides
