"""Datasets from Python. Each function also works inside a Prefect flow, as a subflow.

Keywords beyond those named are ``Options``: ``store``, ``workers``, ``dry_run`` and so on;
and ``mask_foreground``, ``mask_ignore``, ``mask_orientation`` and ``mask_stretch``.
Images that fail are listed in the summary; wrong usage raises before any work.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hca_core.automata import Automata
from hca_core.methods import DEFAULT_METHOD, MethodName, configure, label_of
from hca_core.postprocess.confidence import agreement_of
from hca_core.postprocess.fusion import MCA, Fusion
from hca_core.postprocess.objects import measures
from hca_core.settings import SettingsError, flatten, suggest
from hca_core.stage import Node, walk
from hca_flows.messages import with_messages
from hca_flows.options import Options, split_keywords
from hca_flows.plan.given_maps import given_maps, is_model, split_model_settings
from hca_flows.plan.inputs import Folders, Locations, attach_maps, listed, named, prompts_for
from hca_flows.plan.job import Job, Picture
from hca_flows.report.checkpoints import checkpoint_plot
from hca_flows.report.documents import ranked, ranking, report
from hca_flows.report.links import previews
from hca_flows.results.exports import Exports, add_exports
from hca_flows.runtime.listings import lister
from hca_flows.runtime.pipeline import execute
from hca_flows.summary import Summary
from hca_storage.datasets.dataset import Dataset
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


@with_messages
def run(
    inputs: Locations,
    out: Location | None = None,
    *,
    masks: Location | None = None,
    method: MethodName = DEFAULT_METHOD,
    settings: Overrides = None,
    quality: str = "balanced",
    prompts: Location | None = None,
    export: Sequence[str] = (),
    aspect: str | float = 1,
    main_object: bool = False,
    trim: float | None = None,
    background: str | None = None,
    min_confidence: float = 0,
    loose: bool = False,
    stages: Sequence[str] = (),
    **options: Any,
) -> Summary:
    """Make a map for each photo, and score it if there is a mask.

    Parameters
    ----------
    inputs
        Files, folders, datasets' roots, containers, lists or patterns; local or at URLs.
    out
        Where maps and the report go. Without it, results are only in the store.
    method
        A method's name, a model's file, ``my_module:build`` or an ``nn.Module``.
    settings
        Overrides, such as ``{"sca.steps": 10}``.
    prompts
        For ``hca-sam``: a CSV or COCO file of boxes and points, for the photos that need them.
    export, aspect
        Any of ``binary``, ``cutout``, ``overlay``, ``boxes``, ``coco`` and ``crop``, and the
        crops' aspect, such as ``"16:9"``.
    main_object, trim, background
        For cut-outs: only the largest object; cropped, with this margin; and on this colour.
    min_confidence
        Photos whose map is less sure than this get the map, and no exports.
    loose
        A file for each photo, where a tar or Parquet file would otherwise give another.
    stages
        Only these of the method's stages, such as ``["features"]``, and only into the store.
    """
    how, stated = split_keywords(options)
    chosen = configure(method, settings, quality)
    if not 0 <= min_confidence <= 1:
        raise SettingsError(f"min_confidence = {min_confidence}: it must be from 0 to 1")
    if min_confidence and not chosen.confidence():
        raise SettingsError(f"min_confidence: {label_of(method)} does not rate its maps")
    found = find_inputs(listed(inputs), masks, lister(how), loose)
    job = Job("run", found.loose, {label_of(method): chosen.graph()}, out, stated)
    job.shards, job.mask_files = found.shards, found.masks
    if prompts:
        job.prompts = prompts_for(job, prompts)
    if stages:
        return execute(_only_stages(job, listed(stages)), how)
    job.rating, job.min_confidence = chosen.confidence(), min_confidence
    exports = Exports(export, aspect, main_object, trim, background)
    return execute(_with_files(job, exports, chosen.assessment()), how)


@with_messages
def refine(
    inputs: Locations,
    maps: Location | MethodName | None = None,
    out: Location | None = None,
    *,
    masks: Location | None = None,
    method: MethodName = DEFAULT_METHOD,
    settings: Overrides = None,
    quality: str = "balanced",
    common: bool = False,
    export: Sequence[str] = (),
    aspect: str | float = 1,
    main_object: bool = False,
    trim: float | None = None,
    background: str | None = None,
    **options: Any,
) -> Summary:
    """Improve another method's maps. With masks, they are scored before and after.

    ``maps`` is a folder of them, or a model that makes them.
    """
    how, stated = split_keywords(options)
    if maps is None and is_model(method):
        maps, method = method, DEFAULT_METHOD
    of_model, others = split_model_settings(settings)
    automata, found = (
        _automata(method, others, quality),
        given_maps(() if maps is None else maps, of_model, "refine"),
    )
    if len(found.folders) + len(found.models) != 1:
        raise InputError("refine needs --maps: one folder of them, or one model")
    dataset = find_photos(listed(inputs), masks, lister(how))
    given = found.attach(dataset, out, lister(how))
    refined = automata.refine(*given.values())
    job = Job(
        "refine",
        dataset.complete() if common else dataset,
        {"refine": refined, **given},
        out,
        stated,
    )
    return execute(_with_files(job, Exports(export, aspect, main_object, trim, background)), how)


@with_messages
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
    main_object: bool = False,
    trim: float | None = None,
    background: str | None = None,
    **options: Any,
) -> Summary:
    """Combine methods' maps by CCA, or by ``mca``. With ``images``, each is refined first.

    The ``cca`` settings are the fusion's; any others are the refining ``method``'s.
    """
    how, stated = split_keywords(options)
    of_model, overrides = split_model_settings(settings)
    found = given_maps(maps, of_model, taken="fuse")
    if len(found.folders) + len(found.models) < 2:
        raise InputError("fuse needs at least two folders of maps, or models")
    if found.models and not images:
        raise InputError(f"{next(iter(found.models))} needs the photos; give them with --images")
    own = {key: value for key, value in overrides.items() if key.startswith("cca.") or not images}
    fusion = Fusion().updated({"cca": MCA} if mca else {}).updated(own)
    if images:
        automata = _automata(method, {k: overrides[k] for k in overrides.keys() - own}, quality)
        dataset = find_photos(listed(images), masks, lister(how))
    else:
        dataset = _maps_alone(found.folders, how)
        if masks:
            dataset.attach("mask", masks_in(masks, dataset.unlisted, lister(how))[0])
    given = found.attach(dataset, out, lister(how))
    fused = fusion.graph([automata.refine(each) if images else each for each in given.values()])
    job = Job(
        "fuse", dataset.complete() if common else dataset, {"fuse": fused, **given}, out, stated
    )
    return execute(_with_files(job, Exports(export, aspect, main_object, trim, background)), how)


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
        dataset = _maps_alone(folders, how)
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


def _maps_alone(folders: dict[str, str], how: Options) -> Dataset:
    found = {f"map:{name}": find_maps(url, lister(how)) for name, url in folders.items()}
    return maps_as_dataset(found)


def _only_stages(job: Job, names: list[Any]) -> Job:
    if job.out is not None:
        raise SettingsError("stages go only into the store, so they take no out")
    (graph,) = job.maps.values()
    nodes = [node for node in walk(graph) if node.stage.stored]  # type: ignore[arg-type]
    for name in set(names) - (known := {node.stage.name for node in nodes}):
        raise SettingsError(f"unknown stage {name!r}; {suggest(name, list(known))}")
    return replace(job, maps={}, also=[node for node in nodes if node.stage.name in names])


def _automata(method: MethodName, settings: Overrides, quality: str) -> Automata:
    chosen = configure(method, settings, quality)
    if not isinstance(chosen, Automata):
        raise SettingsError(
            f"{label_of(method)} cannot refine maps; try {DEFAULT_METHOD}, hca or bsca"
        )
    return chosen


def _with_files(job: Job, exports: Exports, assessment: Node | None = None) -> Job:
    """The job's first map as PNGs, with the exports and the report."""
    saliency = next(node for node in job.maps.values() if isinstance(node, Node))
    objects = {"saliency": saliency} | ({"assessed": assessment} if assessment else {})
    job.measures = measures(**objects)  # type: ignore[arg-type]
    if job.out is not None:
        job.pictures.append(Picture("{}.png", "saliency.png", saliency, "map"))
        job.documents += report(job)
        add_exports(job, objects, exports)
        job.pictures += previews(job)
    return job
