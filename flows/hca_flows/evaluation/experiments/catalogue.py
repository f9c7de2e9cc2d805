"""What each experiment compares."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hca_core.backbones.vgg import LAYERS
from hca_core.methods import DEFAULT_METHOD, configure, method_paths
from hca_core.postprocess.fusion import MCA, Fusion
from hca_core.stage import Node, Source


@dataclass(frozen=True)
class Variant:
    series: str
    setting: Any
    graph: Node | Source


@dataclass(frozen=True)
class Setup:
    """The method, with the user's settings, and the other methods' maps."""

    method: str
    settings: dict[str, Any]
    maps: dict[str, Source]

    def configured(self, more: dict[str, Any] | None = None) -> Any:
        return configure(self.method, {**self.settings, **(more or {})})

    def variant(self, series: str, setting: Any, more: dict[str, Any]) -> Variant:
        return Variant(series, setting, self.configured(more).graph())


@dataclass(frozen=True)
class Experiment:
    variants: Callable[[Setup], list[Variant]]
    method: str
    axis: str
    """What ``setting`` is."""
    plotted: str = "adaptive_f"
    timed: bool = False
    needs_maps: int = 0

    @property
    def is_scored(self) -> bool:
        return self.plotted != "ms"


def _only(*layers: str, weights: tuple[float, ...] = (1,)) -> dict[str, Any]:
    unused = dict.fromkeys(["lab", "pool1", "pool5"], 0)
    return {"sca": {"weights": unused | dict(zip(layers, weights, strict=True))}}


def layers(setup: Setup) -> list[Variant]:
    """Each of VGG16's 31 layers alone, at one scale."""
    # All layers are stored at once, on a coarser grid, so that the network runs only once.
    shared = {"features.layers": LAYERS, "features.max_grid": 20, "superpixels.scales": 200}
    return [setup.variant("", layer, shared | _only(layer)) for layer in LAYERS]


def features(setup: Setup) -> list[Variant]:
    """pool1, pool5, both, and Lab colour."""
    return [
        *(setup.variant("", layer, _only(layer)) for layer in ("lab", "pool1", "pool5")),
        setup.variant("", "both", _only("pool1", "pool5", weights=(0.375, 0.625))),
    ]


def scales(setup: Setup) -> list[Variant]:
    """Each scale alone, against their CCA."""
    each = setup.configured().superpixels.scales
    alone = [setup.variant("", f"SCA {scale}", {"superpixels.scales": scale}) for scale in each]
    return [*alone, setup.variant("", "CCA", {})]


def refinement(setup: Setup) -> list[Variant]:
    """Other methods' maps before and after SCA and HCA*."""
    single = setup.configured({"superpixels.scales": 200})
    return [
        Variant(name, step, graph)
        for name, given in setup.maps.items()
        for step, graph in (
            ("before", given),
            ("SCA", single.refine(given)),
            ("HCA*", setup.configured().refine(given)),
        )
    ]


def fusion(setup: Setup) -> list[Variant]:
    """Other methods' maps, and their mean, MCA, CCA and HCA*."""
    maps: list[Node | Source] = list(setup.maps.values())
    rules: dict[str, dict[str, Any]] = {"mean": {"steps": 0}, "MCA": MCA, "CCA": {}}
    refined = [setup.configured().refine(given) for given in maps]
    return [
        *(Variant("", name, given) for name, given in setup.maps.items()),
        *(
            Variant("", name, Fusion().updated({"cca": rule}).graph(maps))
            for name, rule in rules.items()
        ),
        Variant("", "HCA*", Fusion().graph(refined)),
    ]


def convergence(setup: Setup) -> list[Variant]:
    """Accuracy after each number of SCA and of CCA steps."""
    return [
        *(setup.variant("SCA", steps, {"sca.steps": steps}) for steps in (2, 4, 8, 12, 16, 20, 30)),
        *(setup.variant("CCA", steps, {"cca.steps": steps}) for steps in (0, 1, 2, 3, 4, 6, 10)),
    ]


def ablation(setup: Setup) -> list[Variant]:
    """What the choice of subject, SCA, CCA and the guided filter each add."""
    removed: dict[str, dict[str, Any]] = {
        "superpixel means": {"sca.steps": 0, "cca.steps": 0, "finish.radius": 0},
        "without SCA": {"sca.steps": 0},
        "without CCA": {"cca.steps": 0},
        "without guided filter": {"finish.radius": 0},
    }
    if hasattr(setup.configured(), "subject"):
        removed["without the choice of subject"] = {"subject.likeness": -1}
    return [setup.variant("", name, more) for name, more in {**removed, "all": {}}.items()]


def timing(setup: Setup) -> list[Variant]:
    """Time by method, and by stage."""
    return [Variant("", name, configure(name).graph()) for name in sorted(method_paths())]


def pyramid(setup: Setup) -> list[Variant]:
    """Deep Salience's depth against accuracy and time."""
    return [setup.variant("", levels, {"belief.levels": levels}) for levels in range(1, 7)]


def belief(setup: Setup) -> list[Variant]:
    """Deep Salience's maximum rule against mean-field averaging."""
    return [setup.variant("", rule, {"belief.rule": rule}) for rule in ("maximum", "mean-field")]


def pixels(setup: Setup) -> list[Variant]:
    """Deep Salience's time against the pixels that it works on."""
    counts = 30_000, 60_000, 120_000, 240_000, 480_000, 960_000
    return [setup.variant("", count, {"grid.pixels": count}) for count in counts]


EXPERIMENTS = {
    experiment.variants.__name__: experiment
    for experiment in (
        Experiment(layers, "hca", "layer"),
        Experiment(features, "hca", "features"),
        Experiment(scales, "hca", "maps"),
        Experiment(refinement, "hca", "step", needs_maps=1),
        Experiment(fusion, "hca", "maps", needs_maps=2),
        Experiment(convergence, "hca", "steps"),
        Experiment(ablation, DEFAULT_METHOD, "variant", "iou"),
        Experiment(timing, DEFAULT_METHOD, "method", "ms", timed=True),
        Experiment(pyramid, "deep-salience", "levels", "max_f", timed=True),
        Experiment(belief, "deep-salience", "rule", "max_f", timed=True),
        Experiment(pixels, "deep-salience", "pixels", "ms", timed=True),
    )
}
