"""What the shell offers when Tab is pressed."""

from collections.abc import Callable, Iterable

import click
from click.shell_completion import CompletionItem

Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]


def one_of(names: Callable[[], Iterable[str]]) -> Completer:
    """After a comma, the next of a list."""

    def complete(
        context: click.Context, option: click.Parameter, typed: str
    ) -> list[CompletionItem]:
        before, comma, last = typed.rpartition(",")
        return [CompletionItem(before + comma + name) for name in names() if name.startswith(last)]

    return complete


def paths(context: click.Context, option: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


def methods(context: click.Context, option: click.Parameter, typed: str) -> list[CompletionItem]:
    """Or else a model's file."""
    from hca_core.methods import method_paths

    found = one_of(lambda: sorted(method_paths()))(context, option, typed)
    return found or paths(context, option, typed)


def metric_names() -> Iterable[str]:
    from hca_core.metrics.scores import PER_IMAGE

    return PER_IMAGE


def experiment_names() -> Iterable[str]:
    from hca_flows.evaluation.experiments.catalogue import EXPERIMENTS

    return EXPERIMENTS
