"""CSV and LaTeX in which users' names stay text."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hca_core.metrics.scores import LOWER_IS_BETTER
from hca_flows.summary import HEADLINE

FORMULA_STARTS = tuple("=+-@\t\r\n")
LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # at the start of a row these belong to the \\ before
)

Metrics = Mapping[str, Mapping[str, float]]


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(header)
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode(errors="replace")


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS):
        return f"'{value}"
    return round(value, 6) if isinstance(value, float) else value


def latex_table(by_dataset: Mapping[str, Metrics]) -> bytes:
    """A booktabs table with the best values in bold, and a block for each dataset."""
    arrows = {
        name: r"$\downarrow$" if name in LOWER_IS_BETTER else r"$\uparrow$" for name in HEADLINE
    }
    header = ["Method", *(f"{title} {arrows[name]}" for name, title in HEADLINE.items())]
    lines = [r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{l{'c' * len(HEADLINE)}}}"]
    lines += [r"\toprule", " & ".join(header) + r" \\"]
    for dataset, metrics in by_dataset.items():
        lines.append(r"\midrule")
        if dataset:
            title = rf"\textit{{{dataset.translate(LATEX)}}}"
            lines.append(rf"\multicolumn{{{len(header)}}}{{l}}{{{title}}} \\")
        for method, values in metrics.items():
            cells = [method.translate(LATEX)]
            for name in HEADLINE:
                text = f"{values[name]:.3f}"
                cells.append(rf"\textbf{{{text}}}" if is_best(metrics, method, name) else text)
            lines.append(" & ".join(cells) + r" \\")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""]).encode(errors="replace")


def is_best(metrics: Metrics, method: str, name: str) -> bool:
    """Among several methods, to the three decimals that tables show."""
    shown = [round(values[name], 3) for values in metrics.values()]
    best = min(shown) if name in LOWER_IS_BETTER else max(shown)
    return len(metrics) > 1 and round(metrics[method][name], 3) == best
