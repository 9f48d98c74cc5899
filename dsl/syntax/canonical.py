"""The canonical form: one text for every spelling of a program.

Its hash is the `kernel_id` under which results are stored, so it must not change without the id's version. It is made
from the syntax alone, which keeps it independent of how the checker represents types.
"""

from collections.abc import Iterable, Mapping

from polyevo.dsl.builtins import BUILTINS
from polyevo.dsl.syntax import tree
from polyevo.dsl.syntax.printer import Role, Spelling, declaration_text, definition_text, statement_text
from polyevo.dsl.syntax.tree import NAMED_NUMBERS


def canonical_text(definition: tree.Definition, sizes: Iterable[str]) -> str:
    """Sizes become N0.., parameters X0.., outputs Y0.., temporaries T0.., and a statement's own names i0..."""
    visible = {name: f"N{count}" for count, name in enumerate(sizes)}
    visible |= {parameter.name: f"X{count}" for count, parameter in enumerate(definition.parameters)}
    targets = {output.name: f"Y{count}" for count, output in enumerate(definition.outputs)}
    for statement in definition.statements:
        targets.setdefault(statement.target, f"T{len(targets) - len(definition.outputs)}")

    spell = _spelling(visible, targets, set())
    parameters = [declaration_text(parameter, visible[parameter.name], spell) for parameter in definition.parameters]
    outputs = [declaration_text(output, targets[output.name], spell) for output in definition.outputs]
    statements = []
    for statement in definition.statements:
        spell = _spelling(visible, targets, statement.local_names)
        statements.append(statement_text(statement, targets[statement.target], spell))
        visible[statement.target] = targets[statement.target]
    return definition_text("f", parameters, outputs, statements)


def _spelling(visible: Mapping[str, str], targets: Mapping[str, str], local_names: set[str]) -> Spelling:
    own: dict[str, str] = {}

    def spell(name: str, role: Role) -> str:
        if role == "call":
            is_tensor = name in visible and not visible[name].startswith("N")
            return visible[name] if is_tensor else name if name in BUILTINS else targets[name]
        if name in visible:
            return visible[name]
        if role == "extent":
            return targets[name]
        if name in NAMED_NUMBERS and name not in local_names:
            return name
        return own.setdefault(name, f"i{len(own)}")

    return spell
