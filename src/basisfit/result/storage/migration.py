"""Bringing the document of an older file up to the current format, before anything is built from it."""

from collections.abc import Callable
from typing import Any

Node = dict[str, Any]


def migrated(value: Any, version: int) -> Any:
    """Each step rewrites one object of its version, whose fields have been rewritten already."""
    for step in _STEPS[version - 1 :]:
        value = _rewritten(value, step)
    return value


def _rewritten(value: Any, step: Callable[[Node], Node]) -> Any:
    if isinstance(value, list):
        return [_rewritten(item, step) for item in value]
    if isinstance(value, dict):
        return step({name: _rewritten(item, step) for name, item in value.items()})
    return value


def _from_version_1(node: Node) -> Node:
    match node.get("is"):
        case "design":
            node["spaces"] = node.pop("families")
        case "gap":
            node["space"] = node.pop("family")
    return node


_STEPS = [_from_version_1]
