"""Where blocks begin and end among a def's statements, and which tensors belong to them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from polyevo.dsl.builtins import BUILTINS
from polyevo.dsl.syntax import tree
from polyevo.dsl.syntax.editing import FreshNames, edited, renamed


def shared_depth(first: Sequence[tree.ForHeader], second: Sequence[tree.ForHeader]) -> int:
    """The number of blocks that are around both of two statements."""
    return sum(a is b for a, b in zip(first, second, strict=False))


def written_by_outermost(statements: Iterable[tree.Assignment]) -> dict[tree.ForHeader, list[str]]:
    """The targets in each outermost block. Those that are declared outputs are filled before it, and can be read."""
    written: dict[tree.ForHeader, list[str]] = {}
    for statement in statements:
        for header in statement.blocks[:1]:
            written.setdefault(header, []).append(statement.target)
    return written


def with_distinct_temporaries(definition: tree.Definition) -> tree.Definition:
    """After its block, a temporary's name is free again. A tensor that takes it gets a name of its own here."""
    if not any(statement.blocks for statement in definition.statements):
        return definition
    fresh = FreshNames(definition)
    homes: dict[str, tuple[tree.ForHeader, ...]] = {each.name: () for each in definition.outputs}
    names: dict[str, str] = {}
    statements = []
    for statement in definition.statements:

        def is_visible(name: str, blocks: tuple[tree.ForHeader, ...] = statement.blocks) -> bool:
            return blocks[: len(homes[name])] == homes[name]

        seen = {name: new for name, new in names.items() if is_visible(name)}
        target = statement.target
        if target in homes and not is_visible(target) and (statement.reset or not statement.reduction):
            homes[target], names[target] = statement.blocks, fresh.take(target)
            if target not in BUILTINS and statement.subscripts:  # it may be a recurrence
                seen[target] = names[target]
        homes.setdefault(target, statement.blocks)
        statement = edited(statement, lambda node, seen=seen: renamed(node, seen)) if seen else statement  # type: ignore[misc]
        statements.append(replace(statement, target=names.get(target, target)))
    return replace(definition, statements=tuple(statements))
