"""The canonical form: one text for every spelling of a program.

Its hash is the `kernel_id` under which results are stored, so it must not change without the id's version. It is made
from the syntax alone, which keeps it independent of how the checker represents types.
"""

from collections.abc import Iterable, Mapping

from polyevo.dsl.builtins import BUILTINS
from polyevo.dsl.syntax import printer, tree
from polyevo.dsl.syntax.blocks import shared_depth, written_by_outermost
from polyevo.dsl.syntax.printer import Role, Spelling
from polyevo.dsl.syntax.tree import NAMED_NUMBERS


def canonical_text(definition: tree.Definition, sizes: Iterable[str]) -> str:
    """Sizes become N0.., parameters X0.., outputs Y0.., temporaries T0.., steps s0.., a statement's own names i0..."""
    visible = {name: f"N{count}" for count, name in enumerate(sizes)}
    visible |= {parameter.name: f"X{count}" for count, parameter in enumerate(definition.parameters)}
    targets = {output.name: f"Y{count}" for count, output in enumerate(definition.outputs)}
    for statement in definition.statements:
        targets.setdefault(statement.target, f"T{len(targets) - len(definition.outputs)}")

    spell = _spelling(visible, targets, set())
    parameters = [printer.declaration_text(each, visible[each.name], spell) for each in definition.parameters]
    outputs = [printer.declaration_text(each, targets[each.name], spell) for each in definition.outputs]
    declared = {output.name for output in definition.outputs if output.dtype}
    written = written_by_outermost(definition.statements)
    statements, headers = [], dict[tree.ForHeader, str]()
    around: tuple[tree.ForHeader, ...] = ()
    scopes = [visible]  # outside all blocks, and in each one that is around the statement
    for statement in definition.statements:
        del scopes[shared_depth(around, statement.blocks) + 1 :]
        around = statement.blocks
        for header in around[len(scopes) - 1 :]:
            visible |= {name: targets[name] for name in written.get(header, ()) if name in declared}
            scopes.append(scopes[-1] | {header.step: f"s{len(headers)}"})
            headers[header] = printer.header_text(header, _spelling(scopes[-1], targets, set()))
        spell = _spelling(scopes[-1], targets, statement.local_names)
        statements.append((statement, printer.statement_text(statement, targets[statement.target], spell)))
        scopes[-1][statement.target] = targets[statement.target]
    lines = printer.in_blocks(statements, headers.__getitem__)
    return printer.definition_text("f", parameters, outputs, lines, definition.is_relaxed)


def _spelling(visible: Mapping[str, str], targets: Mapping[str, str], local_names: set[str]) -> Spelling:
    own: dict[str, str] = {}

    def spell(name: str, role: Role) -> str:
        if role == "call":
            is_tensor = name in visible and not visible[name].startswith(("N", "s"))
            return visible[name] if is_tensor else name if name in BUILTINS else targets[name]
        if name in visible:
            return visible[name]
        if role == "extent":
            return targets[name]
        if name in NAMED_NUMBERS and name not in local_names:
            return name
        return own.setdefault(name, f"i{len(own)}")

    return spell
