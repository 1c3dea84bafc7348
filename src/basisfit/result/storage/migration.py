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
        case "fit":
            node["posterior"] = node.pop("uncertainty")
        case "uncertainty":
            node["is"] = "posterior"
        case "design":
            node["spaces"] = node.pop("families")
        case "gap":
            node["space"] = node.pop("family")
        case "facts":
            options = node.pop("options")
            node["ridge"] = options.get("ridge")
            node["through"] = [point["items"] for point in options.get("through", [])]
            for kind, fields in _OPTION_RECORDS.items():
                if fields[0] in options:
                    node[kind] = {"is": kind} | {field: options[field] for field in fields}
    return node


_OPTION_RECORDS = {
    "robust": ("loss", "scale", "discounted", "ignored"),
    "selection": ("select", "selected", "candidates"),
}
_STEPS = [_from_version_1]
