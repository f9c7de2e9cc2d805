"""Datasets from Python. Each function also works inside a Prefect flow, as a subflow.

Keywords beyond those named are ``Options``: ``store``, ``workers``, ``dry_run`` and so on;
and ``mask_foreground``, ``mask_ignore``, ``mask_orientation`` and ``mask_stretch``.
Images that fail are listed in the summary; wrong usage raises before any work.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hca_core.automata import Automata
from hca_core.methods import DEFAULT_METHOD, configure
from hca_core.postprocess.confidence import agreement_of
from hca_core.postprocess.fusion import MCA, Fusion
from hca_core.postprocess.objects import measures
from hca_core.settings import SettingsError, flatten
from hca_core.stage import Node
from hca_flows.options import split_keywords
from hca_flows.plan.inputs import Folders, Locations, attach_maps, listed, named
from hca_flows.plan.job import Job, Picture
from hca_flows.report.documents import ranked, ranking, report
from hca_flows.results.exports import add_exports
from hca_flows.runtime.listings import lister
from hca_flows.runtime.pipeline import execute
from hca_flows.summary import Summary
from hca_storage.datasets.finding import (
    find_inputs,
    find_maps,
    find_masks,
    find_photos,
    maps_as_dataset,
    masks_in,
)
from hca_storage.errors import InputError
from hca_storage.files.folders import Location

Overrides = Mapping[str, Any] | None

MOST_VARIANTS = 500


def run(
    inputs: Locations,
    out: Location | None = None,
    *,
    masks: Location | None = None,
    method: str = DEFAULT_METHOD,
    settings: Overrides = None,
    quality: str = "balanced",
    export: Sequence[str] = (),
    aspect: str | float = 1,
    min_confidence: float = 0,
    loose: bool = False,
    **options: Any,
) -> Summary:
    """Make a map for each photo, and score it if there is a mask.

    Parameters
    ----------
    inputs
        Files, folders, datasets' roots, containers, lists or patterns; local or at URLs.
    out
        Where maps and the report go. Without it, results are only in the store.
    settings
        Overrides, such as ``{"sca.steps": 10}``.
    export, aspect
        Any of ``binary``, ``cutout``, ``overlay``, ``boxes``, ``coco`` and ``crop``, and the
        crops' aspect, such as ``"16:9"``.
    min_confidence
        Photos whose map is less sure than this get the map, and no exports.
    loose
        A file for each photo, where a tar or Parquet file would otherwise give another.
    """
    how, stated = split_keywords(options)
    chosen = configure(method, settings, quality)
    if not 0 <= min_confidence <= 1:
        raise SettingsError(f"min_confidence = {min_confidence}: it must be from 0 to 1")
    if min_confidence and not chosen.confidence():
        raise SettingsError(f"min_confidence: {method} does not rate its maps")
    found = find_inputs(listed(inputs), masks, lister(how), loose)
    job = Job("run", found.loose, {method: chosen.graph()}, out, stated)
    job.shards, job.mask_files = found.shards, found.masks
    job.rating, job.min_confidence = chosen.confidence(), min_confidence
    return execute(_with_files(job, export, aspect), how)


def refine(
    inputs: Locations,
    maps: Location,
    out: Location | None = None,
    *,
    masks: Location | None = None,
    method: str = DEFAULT_METHOD,
    settings: Overrides = None,
    quality: str = "balanced",
    common: bool = False,
    export: Sequence[str] = (),
    aspect: str | float = 1,
    **options: Any,
) -> Summary:
    """Improve another method's maps. With masks, they are scored before and after."""
    how, stated = split_keywords(options)
    automata = _automata(method, settings, quality)
    dataset = find_photos(listed(inputs), masks, lister(how))
    given = attach_maps(dataset, named(maps, taken="refine"), out, lister(how))
    refined = automata.refine(*given.values())
    job = Job(
        "refine",
        dataset.complete() if common else dataset,
        {"refine": refined, **given},
        out,
        stated,
    )
    return execute(_with_files(job, export, aspect), how)


def fuse(
    maps: Folders,
    out: Location | None = None,
    *,
    images: Locations | None = None,
    masks: Location | None = None,
    mca: bool = False,
    method: str = DEFAULT_METHOD,
    settings: Overrides = None,
    quality: str = "balanced",
    common: bool = False,
    export: Sequence[str] = (),
    aspect: str | float = 1,
    **options: Any,
) -> Summary:
    """Combine methods' maps by CCA, or by ``mca``. With ``images``, each is refined first.

    The ``cca`` settings are the fusion's; any others are the refining ``method``'s.
    """
    how, stated = split_keywords(options)
    folders = named(maps, taken="fuse")
    if len(folders) < 2:
        raise InputError("fuse needs at least two folders of maps")
    overrides = dict(flatten(settings or {}))
    own = {key: value for key, value in overrides.items() if key.startswith("cca.") or not images}
    fusion = Fusion().updated({"cca": MCA} if mca else {}).updated(own)
    if images:
        automata = _automata(method, {k: overrides[k] for k in overrides.keys() - own}, quality)
        dataset = find_photos(listed(images), masks, lister(how))
    else:
        dataset = maps_as_dataset(
            {f"map:{name}": find_maps(url, lister(how)) for name, url in folders.items()}
        )
        if masks:
            dataset.attach("mask", masks_in(masks, dataset.unlisted, lister(how))[0])
    given = attach_maps(dataset, folders, out, lister(how))
    fused = fusion.graph([automata.refine(each) if images else each for each in given.values()])
    job = Job(
        "fuse", dataset.complete() if common else dataset, {"fuse": fused, **given}, out, stated
    )
    return execute(_with_files(job, export, aspect), how)


def evaluate(
    maps: Folders,
    masks: Location,
    out: Location | None = None,
    *,
    images: Locations | None = None,
    common: bool = False,
    **options: Any,
) -> Summary:
    """Score folders of maps, all on the same images. ``images`` only adds photos to the report."""
    how, stated = split_keywords(options)
    dataset = find_masks(masks, lister(how))
    given = attach_maps(dataset, named(maps), out, lister(how))
    if images:
        dataset.attach(
            "image",
            list(filter(None, find_photos(listed(images), None, lister(how)).files["image"])),
        )
    job = Job("eval", dataset.complete() if common else dataset, dict(given), out, stated)
    job.documents += report(job)
    return execute(job, how)


def sweep(
    inputs: Locations,
    vary: Mapping[str, Sequence[Any]],
    out: Location | None = None,
    *,
    masks: Location | None = None,
    method: str = DEFAULT_METHOD,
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


def _automata(method: str, settings: Overrides, quality: str) -> Automata:
    chosen = configure(method, settings, quality)
    if not isinstance(chosen, Automata):
        raise SettingsError(f"{method} cannot refine maps; try {DEFAULT_METHOD}, hca or bsca")
    return chosen


def _with_files(job: Job, export: Sequence[str], aspect: str | float) -> Job:
    """The job's first map as PNGs, with the exports and the report."""
    saliency = next(node for node in job.maps.values() if isinstance(node, Node))
    if job.out is not None:
        job.pictures.append(Picture("{}.png", "saliency.png", saliency, "map"))
        job.measures = measures(saliency=saliency)
        job.documents += report(job)
        add_exports(job, saliency, export, aspect)
    return job
