"""Deep Salience (Jiang and Crookes, AAAI 2014): what the border's belief does not reach.

Belief in being background passes between neighbours, weakened by ψ = exp(−λ ‖ΔLab‖), from the
coarsest level of a wavelet pyramid to the finest. We keep its cost, −log P. Under the maximum
rule that is a geodesic distance, which a few raster sweeps find.
"""

from typing import Literal

import numpy as np
from pydantic import Field

from hca_core.basics.compiling import kernel
from hca_core.basics.scaling import from_grey, min_max, to_grey
from hca_core.resizing import resize
from hca_core.settings import Settings
from hca_core.stage import stage

UNREACHED = 600.0  # exp(−this) is still a double


class BeliefSettings(Settings):
    """Spreading the belief that a pixel is background inwards from the border."""

    levels: int = Field(default=5, ge=1, le=8)
    """How many sizes of the photo it is spread on, from the smallest to the largest."""
    wavelet: Literal["haar", "db2", "bior2.2", "bior3.1", "coif1"] = "haar"
    """The wavelet that halves the photo from one level to the next."""
    rule: Literal["maximum", "mean-field"] = "maximum"
    """A pixel takes its best neighbour's belief, or the mean of its neighbours'."""
    penalty: float = Field(default=0.1, gt=0, le=1)
    """How fast belief falls across a difference in colour. It matters only for `mean-field`."""
    lightness_weight: float = Field(default=0.8, ge=0, le=10)
    """How much lightness counts beside hue when colours are compared."""
    parent_weight: float = Field(default=0.4, ge=0, le=10)
    """How much the difference in colour from the next smaller level counts."""
    border_saliency: float = Field(default=0.7, gt=0, le=1)
    """Border pixels that Saliency Filters rate above this are not taken for background."""
    tolerance: float = Field(default=0.01, gt=0)
    """The passes end when no pixel changes by more than this."""
    max_sweeps: int = Field(default=200, ge=1, le=100_000)
    """The most passes over each level. The `maximum` rule needs only a few."""


def wavelet_pyramid(image: np.ndarray, levels: int, wavelet: str = "haar") -> list[np.ndarray]:
    """The image and its successive LL bands, finest first, all in the image's range."""
    import pywt

    pyramid = [image]
    while len(pyramid) < levels and min(pyramid[-1].shape[:2]) >= 4:
        band = pyramid[-1]
        for axis in 0, 1:
            low = pywt.dwt(band, wavelet, mode="symmetric", axis=axis)[0] / np.float32(2**0.5)
            size = (band.shape[axis] + 1) // 2
            band = low.take(np.arange(size) + (low.shape[axis] - size) // 2, axis=axis)
        pyramid.append(band)
    return pyramid


def propagate_belief(
    colours: np.ndarray, background: np.ndarray, settings: BeliefSettings | None = None
) -> np.ndarray:
    """−log of each pixel's belief in being background, which is 1 where ``background`` is true.

    Examples
    --------
    >>> colours = np.array([[[0.0], [10.0], [10.0], [40.0]]])
    >>> propagate_belief(colours, np.array([[1, 0, 0, 0]], bool), BeliefSettings(levels=1))
    array([[0., 1., 1., 4.]])
    """
    settings = settings or BeliefSettings()
    sweep = _sweep_maximum if settings.rule == "maximum" else _sweep_mean_field

    def step_cost(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        change = first - second
        distance = np.sqrt(np.einsum("...c,...c->...", change, change))
        return settings.penalty * distance.astype(np.float64)

    pyramid = wavelet_pyramid(colours, settings.levels, settings.wavelet)
    cost = above = None
    for level in reversed(pyramid):
        if cost is None or above is None:
            inherited = np.full(level.shape[:2], UNREACHED)
        else:
            fall = step_cost(level, _children(above, level.shape))
            inherited = _children(cost, level.shape) + settings.parent_weight * fall
        seeds = _seeds(background, level.shape)
        cost, above = np.where(seeds, 0, inherited), level
        down, across = step_cost(level[1:], level[:-1]), step_cost(level[:, 1:], level[:, :-1])
        sweep(cost, seeds, down, across, settings.tolerance, settings.max_sweeps)
    return np.asarray(cost)


def _children(parents: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return parents.repeat(2, axis=0).repeat(2, axis=1)[: shape[0], : shape[1]]


def _seeds(background: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The seeds at a level, sampled so that its edges are the image's edges."""
    rows, columns = (
        np.linspace(0, n - 1, m).round().astype(int)
        for n, m in zip(background.shape, shape, strict=False)
    )
    return background[np.ix_(rows, columns)]


@kernel()
def _sweep_maximum(
    cost: np.ndarray,
    seeds: np.ndarray,
    down: np.ndarray,
    across: np.ndarray,
    tolerance: float,
    max_sweeps: int,
) -> None:
    for _ in range(max_sweeps):
        fall = _relax(cost, down, across)
        fall = max(fall, _relax(cost[::-1, ::-1], down[::-1, ::-1], across[::-1, ::-1]))
        if fall <= tolerance:
            return


@kernel()
def _relax(cost: np.ndarray, down: np.ndarray, across: np.ndarray) -> float:
    fall = 0.0
    for row in range(cost.shape[0]):
        for column in range(cost.shape[1]):
            best = cost[row, column]
            if row:
                best = min(best, cost[row - 1, column] + down[row - 1, column])
            if column:
                best = min(best, cost[row, column - 1] + across[row, column - 1])
            fall = max(fall, cost[row, column] - best)
            cost[row, column] = best
    return fall


@kernel()
def _sweep_mean_field(
    cost: np.ndarray,
    seeds: np.ndarray,
    down: np.ndarray,
    across: np.ndarray,
    tolerance: float,
    max_sweeps: int,
) -> None:
    rows, columns = cost.shape
    inherited = np.exp(-cost)
    belief, pass_down, pass_across = inherited.copy(), np.exp(-down), np.exp(-across)
    for sweep in range(2 * max_sweeps):
        order, change = 1 - 2 * (sweep % 2), 0.0
        for row in np.arange(rows)[::order]:
            for column in range(columns):
                if seeds[row, column]:
                    continue
                total, count = inherited[row, column], 1
                for y, x in (
                    (row - 1, column),
                    (row + 1, column),
                    (row, column - 1),
                    (row, column + 1),
                ):
                    if 0 <= y < rows and 0 <= x < columns:
                        link = (
                            pass_across[row, min(x, column)]
                            if y == row
                            else pass_down[min(y, row), column]
                        )
                        total, count = total + link * belief[y, x], count + 1
                change = max(
                    change, abs(total / count - belief[row, column]) / (total / count + 1e-300)
                )
                belief[row, column] = total / count
        if change <= tolerance:
            break
    cost[:] = -np.log(belief + np.exp(-UNREACHED))


@stage("belief", cost_ms=15, picture="map")
def deep_salience(settings: BeliefSettings, lab: np.ndarray, border_map: np.ndarray) -> np.ndarray:
    saliency = resize(from_grey(border_map), lab.shape)
    saliency[1:-1, 1:-1] = np.inf
    background = saliency <= max(
        settings.border_saliency, np.median(saliency[np.isfinite(saliency)])
    )
    colours = lab * np.array([settings.lightness_weight, 1, 1], dtype=np.float32)
    cost = propagate_belief(colours, background, settings)
    return to_grey(min_max(1 - np.exp(-((cost / (2 * cost.mean() + 1e-9)) ** 2))))
