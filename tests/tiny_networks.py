"""A small saliency network, and the ways in which the field's networks give their output."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def untrained():
    layers = (
        nn.Conv2d(3, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Conv2d(8, 1, 3, padding=1),
    )
    return nn.Sequential(*layers)


class Wrapped(nn.Module):
    def __init__(self, network, give):
        super().__init__()
        self.network, self.give = network, give

    def forward(self, pixels):
        return self.give(self.network(pixels))


def smaller(logits):
    return functional.avg_pool2d(-logits, 4)


STYLES = {
    "U2Net": lambda logits: (logits.sigmoid(), (-logits).sigmoid()),
    "ISNet": lambda logits: (
        [logits.sigmoid(), smaller(logits).sigmoid()],
        [logits.repeat(1, 4, 1, 1)],
    ),
    "BiRefNet": lambda logits: [smaller(logits), logits],
    "named": lambda logits: {"score": logits.mean((1, 2, 3)), "mask": logits[:, 0]},
}


def as_input(photo, side):
    from torchvision import transforms

    steps = transforms.Resize((side, side)), transforms.ToTensor(), transforms.Normalize(MEAN, STD)
    return transforms.Compose(steps)(photo)


def plain_map(network, photo, side):
    """What a user's own script would do with a PIL image."""
    with torch.inference_mode():
        small = network(as_input(photo, side)[None]).sigmoid()
        full = functional.interpolate(small, photo.size[::-1], mode="bilinear")
    return np.rint(255 * full[0, 0].numpy())
