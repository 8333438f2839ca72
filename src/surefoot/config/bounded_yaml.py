"""Refuses YAML that is small on disk but would take hours, or all the memory, to read or to copy."""

from typing import Any, NamedTuple

import yaml

MAX_DEPTH = 64
MAX_REPEATED = 1_000_000
"""The weight that aliases may add to a document. A value weighs `VALUE_WEIGHT`, and 1 more for each character."""
VALUE_WEIGHT = 10


class Unbounded(yaml.MarkedYAMLError):
    """The document is too deep, refers to itself, or repeats too much."""


class _Extent(NamedTuple):
    """Of a node once its aliases are written out."""

    weight: int
    depth: int


class Bounded(yaml.composer.Composer):
    """Goes before one of PyYAML's loaders in a class's bases."""

    def compose_document(self) -> Any:
        self._extents: dict[yaml.Node, _Extent] = {}
        self._depth = self._repeated = 0
        return super().compose_document()

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[attr-defined]
        self._depth += _levels(index)
        self._require_depth(0, event)
        node: Any = super().compose_node(parent, index)
        if isinstance(event, yaml.AliasEvent):
            self._count_alias(node, event)
        else:
            self._extents[node] = self._measure(node)
        self._depth -= _levels(index)
        return node

    def _require_depth(self, more: int, event: yaml.Event) -> None:
        if self._depth + more > MAX_DEPTH:
            raise _refusal(f"values are nested over {MAX_DEPTH} deep, the limit. Flatten them", event)

    def _count_alias(self, node: yaml.Node, event: yaml.AliasEvent) -> None:
        if node not in self._extents:
            raise _refusal(f"*{event.anchor} lies inside the value that it stands for. Remove that alias", event)
        self._require_depth(self._extents[node].depth, event)
        self._repeated += self._extents[node].weight
        if self._repeated > MAX_REPEATED:
            most = MAX_REPEATED // VALUE_WEIGHT
            raise _refusal(f"aliases repeat about {most:,} values or more, the limit. Use fewer", event)

    def _measure(self, node: yaml.Node) -> _Extent:
        if isinstance(node, yaml.ScalarNode):
            return _Extent(VALUE_WEIGHT + len(node.value), 0)
        pairs = node.value if isinstance(node, yaml.MappingNode) else [(None, item) for item in node.value]
        parts = [(self._extents[part], _levels(key)) for key, item in pairs for part in (key, item) if part]
        weight = VALUE_WEIGHT + sum(extent.weight for extent, _ in parts)
        return _Extent(weight, max((extent.depth + levels for extent, levels in parts), default=0))


def _levels(key: object) -> int:
    """How much deeper a value lies than its parent. A dotted key stands for nested ones."""
    return 1 + (key.value.count(".") if isinstance(key, yaml.ScalarNode) else 0)


def _refusal(problem: str, event: Any) -> Unbounded:
    return Unbounded(problem=problem, problem_mark=event.start_mark)
