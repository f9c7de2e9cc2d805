"""Single-layer Cellular Automata: saliency spreads between similar superpixels.

Qin, Feng, Lu and Cottrell, "Hierarchical Cellular Automata for Visual Saliency", section 3.3.1.
"""

from collections.abc import Callable
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from hca_core.basics.compiling import kernel
from hca_core.basics.scaling import from_grey, min_max, to_grey
from hca_core.image.cells import border_cells, cell_means, neighbour_pairs, pair_distances
from hca_core.resizing import resize
from hca_core.settings import Settings
from hca_core.stage import Arrays, stage

BACKGROUND, UNDECIDED = 0.001, 0.5
# The authors' program stretches the rest when under 2% of the cells have passed this level.
SATURATED, FEW_CELLS = 0.93, 0.02


class ScaSettings(Settings):
    """SCA, the single-layer cellular automaton, spreads saliency between like superpixels."""

    steps: int = Field(default=8, ge=0, le=1000)
    """How often every superpixel is updated from its neighbours."""
    dynamics: Literal["plain", "released"] = "plain"
    """`plain` is the update in the paper. `released` follows its authors' program, which also
    darkens the border in the first half of the steps, and rescales the map after each."""
    weights: dict[str, Annotated[float, Field(ge=0)]] = {"lab": 0.5, "keys": 0.5}
    """How much each feature counts when superpixels are compared: `lab` for colour, or a layer of
    the network."""
    scale_distances: bool = True
    """Rescale each feature's distances to between 0 and 1, and their sum too."""
    sharpness: float = Field(default=25, gt=0, le=500)
    """Higher values let only very similar neighbours affect each other (the paper's 1/σ²)."""
    coherence_floor: float = Field(default=0.2, ge=0, le=1)
    """How much of its own value a superpixel keeps in a step, if it is just like a neighbour."""
    coherence_range: float = Field(default=0.6, ge=0, le=1)
    """How much more it keeps if it is unlike all of them."""
    border_margin: float = Field(default=0.02, ge=0, le=0.2)
    """Superpixels this close to the photo's edge, as a share of its longer side, are the border."""
    border_push: float = Field(default=0.6, ge=0, le=1)
    """How much `released` dynamics darken the border in a step."""
    join_border_first: bool = False
    """Make the neighbours of any border superpixel neighbours of all of them, as the authors'
    program does."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.coherence_floor + self.coherence_range > 1:
            raise ValueError("coherence_floor + coherence_range must be at most 1")
        if not any(self.weights.values()):
            raise ValueError("at least one of the weights must be above 0")
        return self


def single_layer_automaton(
    prior: np.ndarray,
    pairs: np.ndarray,
    distances: np.ndarray,
    settings: ScaSettings | None = None,
    border: np.ndarray | None = None,
) -> np.ndarray:
    """Evolve the saliency of the cells of a graph: s ← C s + (I − C) F* s.

    Parameters
    ----------
    prior
        Each cell's first state, in [0, 1].
    pairs
        (pairs, 2): each pair of neighbours, once.
    distances
        The feature distance of each pair.
    border
        Which cells lie on the image's border. Only ``released`` dynamics use it.

    Examples
    --------
    >>> single_layer_automaton([1, 0], [[0, 1]], [0.3], ScaSettings(steps=1))
    array([0.2, 0.8])
    """
    settings = settings or ScaSettings()
    state = np.array(prior, dtype=np.float64)
    pairs = np.asarray(pairs, dtype=np.int64).reshape(-1, 2)
    if len(pairs) != len(distances) or not ((pairs >= 0) & (pairs < len(state))).all():
        raise ValueError("each pair must name two cells of the prior, and have one distance")
    if not len(pairs):
        return state
    update = _update_rule(len(state), pairs, np.asarray(distances, dtype=np.float64), settings)
    if settings.dynamics == "released":
        border = np.zeros(len(state), dtype=bool) if border is None else np.asarray(border, bool)
        return _released_dynamics(state, update, border, settings)
    for _ in range(settings.steps):
        state = update(state)
    return state


def _update_rule(
    cells: int, pairs: np.ndarray, distances: np.ndarray, settings: ScaSettings
) -> Callable[[np.ndarray], np.ndarray]:
    nearest = np.full(cells, np.inf)
    for side in pairs.T:
        np.minimum.at(nearest, side, distances)
    isolated = np.isinf(nearest)
    nearest[isolated] = distances.min()
    # Exponents are relative to the nearest neighbour, which cancels out but cannot underflow.
    impacts = np.exp(settings.sharpness * (nearest[pairs] - distances[:, None]))
    totals = _spread(np.ones(cells), pairs, impacts) + isolated
    distinctness = min_max(np.exp(settings.sharpness * (nearest - nearest.max())))
    coherence = settings.coherence_floor + settings.coherence_range * distinctness
    coherence[isolated] = 1
    openness = (1 - coherence) / totals
    return lambda state: coherence * state + openness * _spread(state, pairs, impacts)


@kernel()
def _spread(state: np.ndarray, pairs: np.ndarray, impacts: np.ndarray) -> np.ndarray:
    received = np.zeros_like(state)
    for pair in range(len(pairs)):
        first, second = pairs[pair, 0], pairs[pair, 1]
        received[first] += impacts[pair, 0] * state[second]
        received[second] += impacts[pair, 1] * state[first]
    return received


def _released_dynamics(
    state: np.ndarray,
    update: Callable[[np.ndarray], np.ndarray],
    border: np.ndarray,
    settings: ScaSettings,
) -> np.ndarray:
    pushed_steps = settings.steps // 2
    for step in range(pushed_steps):
        state[border] -= settings.border_push
        state[state < 0] = BACKGROUND
        state = update(state)
        if step >= pushed_steps // 2 and np.mean(state > SATURATED) < FEW_CELLS:
            _stretch(state, state <= SATURATED)
        _stretch(state, ~border)
    for _ in range(settings.steps - pushed_steps):
        state = min_max(update(state))
    return state


def _stretch(state: np.ndarray, chosen: np.ndarray) -> None:
    if chosen.any() and (stretched := min_max(state[chosen])).any():
        state[chosen] = stretched


@stage("sca", cost_ms=3, picture="map")
def sca(
    settings: ScaSettings,
    labels: np.ndarray,
    lab: np.ndarray,
    layers: Arrays | None = None,
    prior: np.ndarray | None = None,
) -> np.ndarray:
    """One scale's map. Without a prior, the border is background and the rest undecided."""
    border = border_cells(labels, settings.border_margin)
    pairs = neighbour_pairs(labels, border, settings.join_border_first)
    if not len(pairs):
        return np.zeros(labels.shape, dtype=np.uint8)
    grids = {"lab": lab / 100, **(layers or {})}
    scaled = min_max if settings.scale_distances else np.asarray
    distances = scaled(
        sum(
            weight * scaled(pair_distances(cell_means(labels, grids[name]), pairs))
            for name, weight in sorted(settings.weights.items())
            if weight
        )  # type: ignore[arg-type]
    )
    if prior is not None:
        state = cell_means(labels, resize(from_grey(prior), labels.shape))[:, 0]
    elif settings.dynamics == "released":
        state = np.full(len(border), UNDECIDED)
    else:
        state = np.where(border, BACKGROUND, UNDECIDED)
    state = single_layer_automaton(state, pairs, distances, settings, border)
    return to_grey(min_max(state))[labels]
