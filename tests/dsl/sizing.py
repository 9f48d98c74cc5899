"""Short ways to a checked or sized program."""

import pytest

from polyevo._core.errors import ProgramError
from polyevo.dsl.load import load_programs
from polyevo.dsl.specialize import shapes_from_sizes, specialize


def program(source):
    return load_programs(source)["f"]


def sized(source, **sizes):
    checked = program(source)
    return specialize(checked, *shapes_from_sizes(checked, sizes, {}))


def refusal(source, **sizes):
    """The error that `source` gives when it is loaded, or with `sizes` only once it is specialized."""
    if sizes:
        program(source)
    with pytest.raises(ProgramError) as caught:
        sized(source, **sizes) if sizes else load_programs(source)
    return caught.value
