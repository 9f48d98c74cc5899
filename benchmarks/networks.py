"""Small networks for the benchmarks of modules and of training."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Lambda(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


def normalised(inputs: int, outputs: int, taps: int, stride: int = 1, groups: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def separable(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    each_alone = normalised(inputs, inputs, 3, stride, inputs)
    return nn.Sequential(each_alone, nn.ReLU(), normalised(inputs, outputs, 1), nn.ReLU())


class InvertedResidual(nn.Module):
    def __init__(self, channels: int, growth: int) -> None:
        super().__init__()
        wide = channels * growth
        self.widen = nn.Sequential(normalised(channels, wide, 1), nn.SiLU(), normalised(wide, wide, 3, 1, wide))
        self.gate = nn.Sequential(nn.Conv2d(wide, channels, 1), nn.SiLU(), nn.Conv2d(channels, wide, 1), nn.Sigmoid())
        self.narrow = normalised(wide, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        wide = F.silu(self.widen(x))
        return x + self.narrow(wide * self.gate(wide.mean((2, 3), keepdim=True)))


class UNet(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.down, self.bottom, self.merge = (
            nn.Sequential(normalised(inputs, outputs, 3), nn.ReLU(), normalised(outputs, outputs, 3), nn.ReLU())
            for inputs, outputs in ((channels, width), (width, 2 * width), (2 * width, width))
        )
        self.up, self.head = nn.ConvTranspose2d(2 * width, width, 2, 2), nn.Conv2d(width, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        fine = self.down(x)
        return self.head(self.merge(torch.cat([fine, self.up(self.bottom(F.max_pool2d(fine, 2)))], 1)))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.long = nn.Sequential(
            normalised(inputs, outputs, 3, stride), nn.ReLU(True), normalised(outputs, outputs, 3)
        )
        self.short = normalised(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y = self.long(x)
        y += self.short(x)
        return y.relu_()


class ResNet18(nn.Module):
    """Gives its loss."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
        stem = normalised(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)
        self.features = nn.Sequential(*stem, *map(Residual, widths, widths[1:]))
        self.head = nn.Linear(widths[-1], classes)

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.head(self.features(images).mean((2, 3))), labels)
