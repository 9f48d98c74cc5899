"""isl's schedule trees, from the single line that it prints for each to an outline that can be read."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from polyevo.service.dashboard.highlighting import Lines

Node = Mapping[str, Any]

_BARE_KEY = re.compile(r'"(?:[^"\\]|\\.)*"|(\w+)(?=:)')
_BRANCHING = ("sequence", "set")
_KIND_WIDTH = 10


def outline(text: str) -> Lines:
    """A node has a line, and its only child the next. Other text, such as a GPU's mapping, stays as it is."""
    lines: Lines = []
    for line in text.splitlines():
        try:
            root = json.loads(_BARE_KEY.sub(lambda found: f'"{found[1]}"' if found[1] else found[0], line))
        except ValueError:
            root = None
        lines += [*[[]] * bool(lines), *_chain(root, "", "")] if isinstance(root, dict) else [[("", line)]]
    return lines


def _chain(top: Node, first_indent: str, indent: str) -> Iterator[list[tuple[str, str]]]:
    node: Node | None = top
    while node:
        kind = next(iter(node))
        label = "band" if kind == "schedule" else kind
        yield [("comment", first_indent), ("keyword", label.ljust(_KIND_WIDTH - 1) + " "), *_content(kind, node)]
        first_indent = indent
        for number, branch in enumerate(node[kind] if kind in _BRANCHING else (), start=1):
            corner, below = ("└─ ", "   ") if number == len(node[kind]) else ("├─ ", "│  ")
            yield from _chain(branch, indent + corner, indent + below)
        node = node.get("child")


def _content(kind: str, node: Node) -> list[tuple[str, str]]:
    if kind in _BRANCHING or not isinstance(node[kind], str):
        return []
    if kind == "mark":
        return [("type", node[kind])]
    relation = " and then ".join(re.findall(r"\{ (.*?) \}", node[kind])) or node[kind]
    traits = [f"{name} {value}" for name, value in node.items() if name in ("permutable", "coincident")]
    return [("", relation), *(("comment", f"  {trait}") for trait in traits)]
