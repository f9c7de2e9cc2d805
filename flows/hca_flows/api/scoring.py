"""The functions that score and compare maps."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hca_core.methods import DEFAULT_METHOD, MethodName, configure
from hca_core.postprocess.confidence import agreement_of
from hca_core.settings import Overrides, SettingsError, flatten
from hca_flows.messages import with_messages
from hca_flows.options import Options, split_keywords
from hca_flows.plan.given_maps import given_maps
from hca_flows.plan.inputs import (
    Folders,
    Locations,
    attach_maps,
    listed,
    maps_alone,
    named,
)
from hca_flows.plan.job import Job
from hca_flows.report.checkpoints import checkpoint_plot
from hca_flows.report.documents import ranked, ranking, report
from hca_flows.runtime.listings import lister
from hca_flows.runtime.pipeline import execute
from hca_flows.summary import Summary
from hca_storage.datasets.finding import (
    find_masks,
    find_photos,
)
from hca_storage.errors import InputError
from hca_storage.files.locations import Location

MOST_VARIANTS = 500


@with_messages
def evaluate(
    maps: Folders,
    masks: Location,
    out: Location | None = None,
    *,
    images: Locations | None = None,
    method: MethodName | Sequence[MethodName] = (),
    settings: Overrides = None,
    metrics: Sequence[str] = (),
    common: bool = False,
    **options: Any,
) -> Summary:
    """Score folders of maps, models and methods, all on the same images.

    A folder of checkpoints counts as one model each, and their scores are plotted. Models and
    methods need the photos: beside the masks, or as ``images``. ``metrics`` are the columns of the
    LaTeX table.
    """
    how, stated = split_keywords(options)
    found = given_maps(maps, dict(flatten(settings or {})), methods=method)
    if not found.folders and not found.models:
        raise InputError("nothing to score; give --maps or --method")
    dataset = find_masks(masks, lister(how))
    if images:
        dataset.attach(
            "image",
            list(filter(None, find_photos(listed(images), None, lister(how)).files["image"])),
        )
    if found.models and dataset.count("image"):
        for item in (n for n, photo in enumerate(dataset.files["image"]) if not photo):
            dataset.missing[item] = "no photo has its name"
    given = found.attach(dataset, out, lister(how))
    job = Job("eval", dataset.complete() if common else dataset, dict(given), out, stated)
    job.documents += report(job, metrics)
    if found.checkpoints and out is not None:
        job.documents.append(checkpoint_plot(found.checkpoints))
    return execute(job, how)


@with_messages
def compare(
    maps: Folders,
    out: Location | None = None,
    *,
    images: Locations | None = None,
    common: bool = False,
    **options: Any,
) -> Summary:
    """See where several runs' maps differ, without masks. The report puts the least alike first."""
    how, folders = Options().updated(options), named(maps)
    if len(folders) < 2:
        raise InputError("compare needs at least two folders of maps")
    if images:
        dataset = find_photos(listed(images), None, lister(how))
        dataset.files.pop("mask", None)
    else:
        dataset = maps_alone(folders, lister(how))
    given: dict[str, Any] = attach_maps(dataset, folders, out, lister(how))
    job = Job("compare", dataset.complete() if common else dataset, given, out)
    job.rating = agreement_of(list(given.values()))
    job.documents += report(job)
    summary = execute(job, how)
    if summary.details and len(done := summary.details.done):
        summary.agreement = float(summary.details.ratings[done].mean())
    return summary


@with_messages
def sweep(
    inputs: Locations,
    vary: Mapping[str, Sequence[Any]],
    out: Location | None = None,
    *,
    masks: Location | None = None,
    method: MethodName = DEFAULT_METHOD,
    settings: Overrides = None,
    quality: str = "balanced",
    rank_by: str = "max_f",
    **options: Any,
) -> Summary:
    """Run every combination of the values in ``vary``. Shared stages run once.

    The report shows which images they change. With masks, they are ranked too, best first.
    """
    how, stated = split_keywords(options)
    base = configure(method, settings, quality)
    vary = {
        key: list(v) if isinstance(v, Iterable) and not isinstance(v, str) else [v]
        for key, v in flatten(vary)
    }
    if not 1 <= math.prod(map(len, vary.values())) <= MOST_VARIANTS or not vary:
        raise SettingsError(f"a sweep needs from 1 to {MOST_VARIANTS} combinations of settings")
    grid = [dict(zip(vary, values, strict=True)) for values in itertools.product(*vary.values())]
    variants = {" ".join(f"{k}={v}" for k, v in point.items()): point for point in grid}
    graphs = {name: base.updated(point).graph() for name, point in variants.items()}
    dataset = find_photos(listed(inputs), masks, lister(how))
    job = Job(
        "sweep",
        dataset.with_masks() if dataset.count("mask") else dataset,
        dict(graphs),
        out,
        stated,
    )
    job.rating = agreement_of(list(graphs.values()))
    job.documents += report(job) + ([ranking(variants, rank_by)] if dataset.count("mask") else [])
    summary = execute(job, how)
    summary.metrics = {name: summary.metrics[name] for name in ranked(summary.metrics, rank_by)}
    return summary
