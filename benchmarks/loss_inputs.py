"""Inputs for each loss of `torch.nn`."""

from collections.abc import Callable

import torch

Inputs = tuple[torch.Tensor, ...]


def _scores(*shape: int) -> torch.Tensor:
    return torch.randn(shape, requires_grad=True)


def _signs(*shape: int) -> torch.Tensor:
    return torch.randn(shape).sign()


def _log_probabilities(*shape: int) -> torch.Tensor:
    return torch.randn(shape).log_softmax(1).requires_grad_()


def _regression(rows: int, columns: int) -> Inputs:
    return _scores(rows, columns), torch.randn(rows, columns)


def _classes(rows: int, columns: int) -> Inputs:
    return _scores(rows, columns), torch.randint(columns, (rows,))


def _labels(rows: int, columns: int) -> Inputs:
    return _scores(rows, columns), torch.rand(rows, columns).round()


def _triplets(rows: int, columns: int) -> Inputs:
    return _scores(rows, columns), _scores(rows, columns), _scores(rows, columns)


# What a network would produce requires a gradient, and a target does not.
INPUTS: dict[str, Callable[[int, int], Inputs]] = {
    "L1Loss": _regression,
    "MSELoss": _regression,
    "SmoothL1Loss": _regression,
    "HuberLoss": _regression,
    "PoissonNLLLoss": lambda n, c: (_scores(n, c), torch.poisson(torch.full((n, c), 2.0))),
    "GaussianNLLLoss": lambda n, c: (*_regression(n, c), (torch.rand(n, c) + 0.5).requires_grad_()),
    "KLDivLoss": lambda n, c: (_log_probabilities(n, c), torch.randn(n, c).softmax(1)),
    "BCELoss": lambda n, c: (torch.randn(n, c).sigmoid().requires_grad_(), torch.rand(n, c).round()),
    "BCEWithLogitsLoss": _labels,
    "MultiLabelSoftMarginLoss": _labels,
    "CrossEntropyLoss": _classes,
    "NLLLoss": lambda n, c: (_log_probabilities(n, c), torch.randint(c, (n,))),
    "MultiMarginLoss": _classes,
    "MarginRankingLoss": lambda n, c: (_scores(n * c), _scores(n * c), _signs(n * c)),
    "HingeEmbeddingLoss": lambda n, c: (_scores(n, c), _signs(n, c)),
    "CosineEmbeddingLoss": lambda n, c: (_scores(n, c), _scores(n, c), _signs(n)),
    "TripletMarginLoss": _triplets,
    "TripletMarginWithDistanceLoss": _triplets,
}
