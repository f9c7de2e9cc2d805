"""Vector plots."""

import io
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hca_core.metrics.scores import Evaluation
from hca_flows.summary import HEADLINE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.grid": True,
    "grid.color": "#e6e6e6",
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.fonttype": "none",
    "svg.hashsalt": "hca",
    "text.parse_math": False,  # a name with dollar signs is no formula
}
DASHES = ("-", "--", ":")
MOST_IN_LEGEND = 12

Lines = Mapping[str, tuple[Sequence[Any] | np.ndarray, Sequence[float] | np.ndarray]]


def line_figure(
    lines: Lines, xlabel: str, ylabel: str, marker: str = "", width: float = 4.6, **axis: Any
) -> "Figure":
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(width, 3.5))
        axes = figure.add_subplot(xlabel=xlabel, ylabel=ylabel, **axis)
        drawn = [
            axes.plot(x, y, marker=marker, markersize=4, linestyle=DASHES[number // 10 % 3])[0]
            for number, (x, y) in enumerate(lines.values())
        ]
        if any(lines):
            names = [name.encode(errors="replace").decode() for name in lines]
            axes.legend(drawn[:MOST_IN_LEGEND], names[:MOST_IN_LEGEND], fontsize=8)
        if all(isinstance(x, int) for xs, _ in lines.values() for x in xs):
            axes.locator_params("x", integer=True)
        longest = max(len(str(x)) for xs, _ in lines.values() for x in xs[:50])
        if longest > 4 and any(isinstance(xs[0], str) for xs, _ in lines.values() if len(xs)):
            axes.tick_params("x", labelrotation=90)
            figure.set_layout_engine("constrained")
        else:
            figure.subplots_adjust(left=0.15, right=0.97, bottom=0.13, top=0.96)
    return figure


def save(figure: "Figure", kind: str) -> bytes:
    import matplotlib

    buffer = io.BytesIO()
    undated = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}[kind]
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # names in scripts that the font lacks
        figure.savefig(buffer, format=kind, metadata=undated)
    return buffer.getvalue()


def figure_files(name: str, figure: "Figure") -> dict[str, bytes]:
    return {f"{name}.{kind}": save(figure, kind) for kind in ("pdf", "svg")}


def curve_figures(evaluations: Mapping[str, Evaluation]) -> dict[str, "Figure"]:
    curves = {method: evaluation.curves for method, evaluation in evaluations.items()}
    precision = {method: (each["recall"], each["precision"]) for method, each in curves.items()}
    f_measure = {method: (np.arange(256), each["f"]) for method, each in curves.items()}
    return {
        "pr": line_figure(precision, "Recall", "Precision", xlim=(0, 1), ylim=(0, 1)),
        "f": line_figure(f_measure, "Threshold", "F-measure", xlim=(0, 255), ylim=(0, 1)),
    }


def sweep_figure(points: list[tuple[dict[str, Any], float]], metric: str) -> "Figure":
    """The first setting along the axis, and a line for each combination of the others."""
    lines: dict[str, tuple[list[Any], list[float]]] = defaultdict(lambda: ([], []))
    first, *others = points[0][0]
    is_numeric = all(isinstance(settings[first], int | float) for settings, _ in points)
    for settings, score in sorted(points, key=lambda point: point[0][first] if is_numeric else 0):
        x, y = lines[" ".join(f"{key}={settings[key]}" for key in others)]
        x.append(settings[first] if is_numeric else str(settings[first]))
        y.append(score)
    return line_figure(lines, first, HEADLINE.get(metric, metric), marker="o")
