"""Picks from `include/support.h` the sections that some CUDA uses."""

import re
from functools import cache
from importlib.resources import files


@cache
def _sections() -> list[tuple[re.Pattern[str], str]]:
    header = files("polyevo.polyhedral.cuda").joinpath("include", "support.h").read_text(encoding="utf-8")
    parts = (section.partition("\n") for section in header.split("\n//@ ")[1:])
    return [(re.compile(pattern), text.strip()) for pattern, _, text in parts]


def support_for(code: str) -> str:
    needed: list[str] = []
    for pattern, text in reversed(_sections()):
        if any(pattern.search(user) for user in (*needed, code or " ")):
            needed.append(text)
    return "\n".join(reversed(needed))
