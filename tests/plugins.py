"""Methods from outside the package, which misbehave on request."""

import os
import signal
import time
from pathlib import Path

import numpy as np

from hca_core.method import Method
from hca_core.settings import Settings
from hca_core.stage import IMAGE, stage

DEADLY_WIDTH, FLAKY_WIDTH, BROKEN_WIDTH = 91, 92, 93


class ContrastSettings(Settings):
    gain: float = 1.0


@stage("contrast", cost_ms=600)
def contrast(settings: ContrastSettings, image):
    """Its nominal cost sends any job above one batch to Prefect and Dask."""
    if image.shape[1] == DEADLY_WIDTH:
        os.kill(os.getpid(), signal.SIGKILL)
    if image.shape[1] == FLAKY_WIDTH and not Path("failed-once").exists():
        Path("failed-once").touch()
        raise ConnectionError("a passing fault")
    if image.shape[1] == BROKEN_WIDTH:
        raise ValueError("a lasting fault")
    time.sleep(float(os.environ.get("CONTRAST_SECONDS", 0)))
    with Path("calls").open("a") as calls:
        calls.write(f"{os.getpid()}\n")
    distance = np.abs(image - np.median(image, axis=(0, 1))).sum(axis=2)
    return (distance * settings.gain).clip(0, 255).astype(np.uint8)


class Contrast(Method):
    contrast: ContrastSettings = ContrastSettings()

    def graph(self):
        return contrast(self.contrast, image=IMAGE)


@stage("features", cost_ms=600, network=True)
def where_it_ran(image, device):
    from distributed import get_worker

    time.sleep(float(os.environ.get("CONTRAST_SECONDS", 0)))
    return np.array(bool(get_worker().state.total_resources.get("GPU")))


@stage("shade")
def shade(features, image):
    """White if the network ran on a GPU worker."""
    return np.full(image.shape[:2], 255 * features, dtype=np.uint8)


class Placement(Method):
    def graph(self):
        return shade(features=where_it_ran(image=IMAGE), image=IMAGE)


@stage("shares")
def shares(image):
    return image[..., 0] / 255


class Unrounded(Method):
    spare: int = 2
    """Nothing reads it."""

    def graph(self):
        return shares(image=IMAGE)


@stage("faulty")
def faulty(image):
    with Path("calls").open("a") as calls:
        calls.write("faulty\n")
    return image[..., 7]


class Faulty(Method):
    def graph(self):
        return faulty(image=IMAGE)


class Chatty(Contrast):
    def graph(self):
        print("a line that is not JSON")
        return super().graph()


class Buggy(Method):
    def graph(self):
        return {}["oops"]


class Quitting(Method):
    def graph(self):
        raise SystemExit(1)


class WithoutDefault(Method):
    needed: int


@stage("red")
def red(image):
    return image[..., 0]


class Red(Method):
    def graph(self):
        return red(image=IMAGE)


@stage("a scribble")
def scribble(image):
    image[:] = 0
    return image[..., 0]


class Scribbling(Method):
    def graph(self):
        return scribble(image=IMAGE)


@stage("a scribble")
def scribble_with_torch(image):
    import torch

    return torch.from_numpy(image).zero_().numpy()[..., 0]


class ScribblingWithTorch(Method):
    def graph(self):
        return scribble_with_torch(image=IMAGE)


@stage("sleepy", cost_ms=600)
def sleepy(image):
    time.sleep(0.15)
    return image[..., 0]


class Sleepy(Method):
    def graph(self):
        return sleepy(image=IMAGE)
