"""A user's model through ``hca run``, against the best that a plain torch script does.

python benchmarks/own_model.py PHOTOS
"""

import itertools
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

from common import hca, row, scratch, timed
from support import load
from tiny_networks import as_input

SIDE = 320
TRIAL = 100  # photos on which the script's batch size and loader are chosen


def encoder_decoder(width: int) -> nn.Module:
    """Untrained, which costs the same. It is small, so our overheads show."""

    def block(before: int, after: int, stride: int = 1) -> list[nn.Module]:
        return [nn.Conv2d(before, after, 3, stride, 1), nn.BatchNorm2d(after), nn.ReLU()]

    torch.manual_seed(0)
    down = [*block(3, width, 2), *block(width, width), *block(width, 2 * width, 2)]
    middle = [layer for _ in range(6) for layer in block(2 * width, 2 * width)]
    up = [nn.Upsample(scale_factor=2), *block(2 * width, width), nn.Conv2d(width, 1, 1)]
    return nn.Sequential(*down, *middle, *up).eval()


class Photos(torch.utils.data.Dataset):
    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: int) -> tuple[torch.Tensor, str, int, int]:
        photo = Image.open(self.paths[number]).convert("RGB")
        return as_input(photo, SIDE), self.paths[number].stem, photo.height, photo.width


def script(paths: list[Path], batch: int, loaders: int) -> None:
    network = encoder_decoder(32)
    network.load_state_dict(torch.load("weights.pt"))
    Path("plain").mkdir(exist_ok=True)
    loader = torch.utils.data.DataLoader(Photos(paths), batch, num_workers=loaders)
    with torch.inference_mode():
        for pixels, names, *sizes in loader:
            for small, name, *size in zip(network(pixels).sigmoid(), names, *sizes, strict=True):
                full = functional.interpolate(small[None], list(map(int, size)), mode="bilinear")
                Image.fromarray((full[0, 0] * 255).round().byte().numpy()).save(f"plain/{name}.png")


def compare(photos: Path) -> None:
    paths = sorted(photos.glob("*.jpg"))
    with scratch():
        network = encoder_decoder(32)
        network[-1].weight.data *= 300  # so that its maps are not flat
        torch.save(network.state_dict(), "weights.pt")
        example = (torch.zeros(1, 3, SIDE, SIDE),)
        torch.export.save(torch.export.export(network, example), "model.pt2")
        torch.onnx.export(network, example, "model.onnx", verbose=False)

        def trial(choice: tuple[int, int]) -> float:
            start = time.perf_counter()
            script(paths[:TRIAL], *choice)
            return time.perf_counter() - start

        best = min(itertools.product((1, 4, 16), (0, 1, 2)), key=trial)
        theirs = len(paths) / timed(sys.executable, __file__, photos, *best)[0]
        for model in "model.pt2", "model.onnx":
            out, method = f"out-{model}", ("--method", model, "--set", "model.activation=sigmoid")
            ours = len(paths) / hca("run", photos, "--out", out, *method)[0]
            errors = [
                np.abs(load(f"{out}/{path.stem}.png") - load(f"plain/{path.stem}.png").astype(int))
                for path in paths[::10]
            ]
            work = f"{model}, within {max(e.max() for e in errors)} levels of the script {best}"
            row(work, ours, theirs, "/s", f"{ours / theirs:.0%}")


if __name__ == "__main__":
    folder, *choice = sys.argv[1:]
    if choice:
        script(sorted(Path(folder).glob("*.jpg")), *map(int, choice))
    else:
        compare(Path(folder).absolute())
