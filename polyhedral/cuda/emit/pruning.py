"""Removes the definitions that nothing uses, such as the address of an operand that came from shared memory."""

from dataclasses import replace

from polyevo.polyhedral.emit.loops import Branch, Define, Instruction, Local, Loop, operands_of, variables_in


def without_unused(body: list[Instruction], used: set[Local] | None = None) -> list[Instruction]:
    used = set() if used is None else used
    kept: list[Instruction] = []
    for instruction in reversed(body):
        match instruction:
            case Define(variable=variable, op=op) if variable not in used and op != "checked":
                continue
            case Loop():
                instruction = replace(instruction, body=without_unused(instruction.body, used))
            case Branch(then=then, otherwise=otherwise):
                instruction = replace(
                    instruction, then=without_unused(then, used), otherwise=without_unused(otherwise, used)
                )
        used.update(variable for operand in operands_of(instruction) for variable in variables_in(operand))
        kept.append(instruction)
    return kept[::-1]
