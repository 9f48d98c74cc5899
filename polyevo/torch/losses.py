"""The losses of `torch.nn`, run as generated kernels. Each takes its original's arguments, and `use_autogen=True`.

Nothing here knows a formula: the kernels come from tracing PyTorch's own code.
"""

# mypy: allow-subclassing-any

from torch import nn

from polyevo.torch._autogen.wrappers import autogen_loss

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "CosineEmbeddingLoss",
    "CrossEntropyLoss",
    "GaussianNLLLoss",
    "HingeEmbeddingLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "MSELoss",
    "MarginRankingLoss",
    "MultiLabelSoftMarginLoss",
    "MultiMarginLoss",
    "NLLLoss",
    "PoissonNLLLoss",
    "SmoothL1Loss",
    "TripletMarginLoss",
    "TripletMarginWithDistanceLoss",
]


@autogen_loss
class BCELoss(nn.BCELoss): ...


@autogen_loss
class BCEWithLogitsLoss(nn.BCEWithLogitsLoss): ...


@autogen_loss
class CosineEmbeddingLoss(nn.CosineEmbeddingLoss): ...


@autogen_loss
class CrossEntropyLoss(nn.CrossEntropyLoss): ...


@autogen_loss
class GaussianNLLLoss(nn.GaussianNLLLoss): ...


@autogen_loss
class HingeEmbeddingLoss(nn.HingeEmbeddingLoss): ...


@autogen_loss
class HuberLoss(nn.HuberLoss): ...


@autogen_loss
class KLDivLoss(nn.KLDivLoss): ...


@autogen_loss
class L1Loss(nn.L1Loss): ...


@autogen_loss
class MSELoss(nn.MSELoss): ...


@autogen_loss
class MarginRankingLoss(nn.MarginRankingLoss): ...


@autogen_loss
class MultiLabelSoftMarginLoss(nn.MultiLabelSoftMarginLoss): ...


@autogen_loss
class MultiMarginLoss(nn.MultiMarginLoss): ...


@autogen_loss
class NLLLoss(nn.NLLLoss): ...


@autogen_loss
class PoissonNLLLoss(nn.PoissonNLLLoss): ...


@autogen_loss
class SmoothL1Loss(nn.SmoothL1Loss): ...


@autogen_loss
class TripletMarginLoss(nn.TripletMarginLoss): ...


@autogen_loss
class TripletMarginWithDistanceLoss(nn.TripletMarginWithDistanceLoss): ...
