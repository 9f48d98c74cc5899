"""Reverse-mode differentiation, from a program to the text of another, for all sizes at once.

| File | Job |
|---|---|
| `substitution.py`, `ranges.py` | Editing expressions, and reasoning about ranges, in which sizes stay names |
| `body.py` | The derived program as it grows: nests, which are statements with known ranges, and blocks of them |
| `windows.py` | The part of a tensor that one step of a block touches |
| `forward/` | The program as nests that each define a new tensor |
| `rules.py` | The derivative of each operation |
| `backward/` | The nests in reverse |
| `text.py` | Source that a person can read |
| `derivation.py` | All of that in order, and the check at given sizes |
| `shapes.py` | The same inference, for the dynamic shapes of `torch.compile` |
"""

from polyevo.dsl.gradient.derivation import Derivation, derive, differentiate

__all__ = ["Derivation", "derive", "differentiate"]
