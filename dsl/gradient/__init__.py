"""Reverse-mode differentiation, from a program to the text of another, for all sizes at once.

| File | Job |
|---|---|
| `substitution.py` | Editing expressions in which sizes stay names |
| `forward.py` | The program as steps that each define a new tensor (`body.py`) |
| `rules.py`, `pullback.py`, `reductions.py` | What one step's gradient gives to each of its reads |
| `transposition.py` | From "add this at these subscripts" to "this element gets this" |
| `backward.py` | The steps in reverse |
| `text.py` | Source that a person can read |
| `derivation.py` | All of that in order, and the check at given sizes |
| `shapes.py` | The same inference, for the dynamic shapes of `torch.compile` |
"""

from polyevo.dsl.gradient.derivation import Derivation, derive, differentiate

__all__ = ["Derivation", "derive", "differentiate"]
