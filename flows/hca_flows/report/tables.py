"""CSV and LaTeX in which users' names stay text."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hca_core.metrics.scores import LOWER_IS_BETTER, PER_IMAGE
from hca_core.settings import SettingsError, suggest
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


def chosen_metrics(names: Sequence[str]) -> list[str]:
    names = names.split(",") if isinstance(names, str) else names
    for name in set(names) - set(PER_IMAGE):
        raise SettingsError(f"unknown metric {name!r}; {suggest(name, list(PER_IMAGE))}")
    return list(dict.fromkeys(names))


def latex_table(by_dataset: Mapping[str, Metrics], names: Sequence[str]) -> bytes:
    """As papers print it: a row for each method, and a group of columns for each dataset."""
    columns = "l" + "c" * len(names) * len(by_dataset)
    lines = [r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    if any(by_dataset):
        titles = (
            rf"\multicolumn{{{len(names)}}}{{c}}{{{each.translate(LATEX)}}}" for each in by_dataset
        )
        starts = range(2, len(columns) + 1, len(names))
        lines.append(_latex_row("", *titles))
        lines.append(" ".join(rf"\cmidrule(lr){{{n}-{n + len(names) - 1}}}" for n in starts))
    lines += [_latex_row("Method", *list(map(_latex_title, names)) * len(by_dataset)), r"\midrule"]
    for method in dict.fromkeys(method for metrics in by_dataset.values() for method in metrics):
        cells = (_latex_cell(each, method, name) for each in by_dataset.values() for name in names)
        lines.append(_latex_row(method.translate(LATEX), *cells))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""]).encode(errors="replace")


def _latex_row(*cells: str) -> str:
    return " & ".join(cells) + r" \\"


def _latex_title(name: str) -> str:
    arrow = r"$\downarrow$" if name in LOWER_IS_BETTER else r"$\uparrow$"
    return f"{HEADLINE.get(name, name).translate(LATEX)} {arrow}"


def _latex_cell(metrics: Metrics, method: str, name: str) -> str:
    if method not in metrics:
        return "--"
    text = f"{metrics[method][name]:.3f}"
    return rf"\textbf{{{text}}}" if is_best(metrics, method, name) else text


def is_best(metrics: Metrics, method: str, name: str) -> bool:
    """Among several methods, to the three decimals that tables show."""
    shown = [round(values[name], 3) for values in metrics.values()]
    best = min(shown) if name in LOWER_IS_BETTER else max(shown)
    return len(metrics) > 1 and round(metrics[method][name], 3) == best
