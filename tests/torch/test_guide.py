"""The examples of docs/pytorch.md run as shown."""

import doctest
from pathlib import Path

import pytest


@pytest.mark.filterwarnings("error:.*runs eagerly")
def test_the_examples_at_the_prompt():
    guide = Path(__file__).parents[2] / "docs" / "pytorch.md"
    failed, attempted = doctest.testfile(str(guide), module_relative=False, encoding="utf-8")
    assert attempted and not failed
