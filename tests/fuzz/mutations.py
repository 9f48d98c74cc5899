"""Damaged program text, which may only ever give a kernel or a `ProgramError`."""

import re

from polyevo._core.errors import ArgumentError, ProgramError
from polyevo._core.records import Device
from polyevo.dsl.load import load_programs
from polyevo.dsl.specialize import shapes_from_sizes, specialize
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.space import Space
from tests.fuzz.expressions import Dice

DEVICE = Device("cpu", "fuzz", "avx2", 2)
SYMBOLS = "( ) , { } ; : ? . = += +=! max= min=! *= <=> -> + - * / % ! < >= == && || [ ] ** // .. ^ # & | ~ << >>"
WORDS = "def for ... argmax=! where in exists float int64 uint64 bool half i j p N3 X0 T0 T1 X0.0 T0.1 inf nan min exp"
NUMBERS = "0 1 -1 2 .5 0.0 010 0x1F 1e999 3000000000 9223372036854775807 99999999999999999999"
FRAGMENTS = [*f"{SYMBOLS} {WORDS} {NUMBERS}".split(), *"\nα−×\0\ufeff\u202e\ud800"]
KINDS = (r"[a-z]", r"[XTN]\d+", r"[\d.]+", r"[-+*/%]", r"[<>=!]=|[<>]", r"u?int\d+|b?float\d+|bool", r"[a-z]\w+")
TOKEN = re.compile(r"\s+|[\w.]+|[+*]=!?|[<>=!]=|&&|\|\||->|<<|>>|.")


def mutated(source, draw):
    dice = Dice(draw)
    tokens = TOKEN.findall(source)
    for _ in range(dice.pick([1, 1, 1, 2, 4])):
        at = dice.pick([at for at, token in enumerate(tokens) if not token.isspace()])
        match dice.weighted(similar=8, delete=1, insert=1, replace=2, repeat=1):
            case "similar":
                # A token of the same kind keeps the syntax, and so reaches the checks behind the parser.
                kind = next((kind for kind in KINDS if re.fullmatch(kind, tokens[at])), ".+")
                tokens[at] = dice.pick([token for token in tokens + FRAGMENTS if re.fullmatch(kind, token)])
            case "delete":
                tokens[at] = "\u200b"
            case "insert":
                tokens.insert(at, dice.pick(FRAGMENTS))
            case "replace":
                tokens[at] = dice.pick(FRAGMENTS)
            case "repeat":
                tokens[at:at] = tokens[at : at + 1 + dice.below(12)]
    return "".join(tokens)


def try_text(text, build=None):
    """Returns "refused" or "accepted"; raises anything else. With `build`, a kernel is also generated and compiled."""
    try:
        for program in load_programs(text).values():
            assert load_programs(program.canonical)["f"].canonical == program.canonical
            sizes = {name: int(name[1:]) if re.fullmatch(r"N\d{1,3}", name) else 3 for name in program.size_names}
            constants = {parameter.name: 2 for parameter in program.parameters if parameter.is_constant}
            try:
                call = shapes_from_sizes(program, sizes, constants)
            except ArgumentError:
                continue  # an input such as `float(-1) X`, which no array fits
            sized = specialize(program, *call)
            if build:
                build.compile(generate(sized, DEVICE, Space(sized, DEVICE).default()).source)
    except ProgramError as error:
        assert error.line >= 1 and error.column >= 1 and error.cure, error
        str(error).encode()
        return "refused"
    return "accepted"
