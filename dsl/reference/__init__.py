"""The NumPy evaluator, against which every kernel is checked. It shares no code with the optimizer."""

from polyevo.dsl.reference.run import evaluate

__all__ = ["evaluate"]
