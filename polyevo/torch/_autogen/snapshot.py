"""Takes back what code changed in Python objects while it was traced, so that its eager run is the only one."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from types import CellType
from typing import Any


class Snapshot:
    def __init__(self) -> None:
        self._kept: list[tuple[Callable[[], Sequence[Any]], Sequence[Any], Callable[[], Any]]] = []

    def restore(self) -> None:
        """Only what differs, since much of it cannot be written, such as an enum's members."""
        for look, before, put_back in self._kept:
            now = look()
            if len(now) != len(before) or any(map(operator.is_not, now, before)):
                put_back()

    def keep_container(self, container: Any) -> None:
        is_mapping = isinstance(container, dict)
        contents = dict(container) if is_mapping else list(container)

        def put_back() -> None:
            container.clear()
            (container.extend if hasattr(container, "extend") else container.update)(contents)

        self._keep(lambda: [*container, *(container.values() if is_mapping else ())], put_back)

    def keep_global(self, scope: dict[str, Any], name: str) -> None:
        put_back = partial(scope.__setitem__, name, scope[name]) if name in scope else partial(scope.pop, name)
        self._keep(lambda: [scope[name]] if name in scope else [], put_back)

    def keep_class_attribute(self, kind: type, name: str) -> None:
        self._keep(lambda: [vars(kind).get(name)], partial(setattr, kind, name, vars(kind)[name]))

    def keep_cell(self, cell: CellType) -> None:
        self._keep(lambda: [cell.cell_contents], partial(setattr, cell, "cell_contents", cell.cell_contents))

    def _keep(self, look: Callable[[], Sequence[Any]], put_back: Callable[[], Any]) -> None:
        self._kept.append((look, look(), put_back))
