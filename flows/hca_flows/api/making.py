"""The functions that make maps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hca_core.automata import Automata
from hca_core.methods import DEFAULT_METHOD, MethodName, configure, label_of
from hca_core.postprocess.fusion import MCA, Fusion
from hca_core.postprocess.objects import measures
from hca_core.settings import Overrides, SettingsError, suggest
from hca_core.stage import Node, walk
from hca_flows.messages import with_messages
from hca_flows.options import split_keywords
from hca_flows.plan.given_maps import given_maps, is_model, split_model_settings
from hca_flows.plan.inputs import Folders, Locations, listed, maps_alone, prompts_for
from hca_flows.plan.job import Job, Picture
from hca_flows.report.documents import report
from hca_flows.report.links import previews
from hca_flows.results.exports import Exports, add_exports
from hca_flows.runtime.listings import lister
from hca_flows.runtime.pipeline import execute
from hca_flows.summary import Summary
from hca_storage.datasets.finding import (
    find_inputs,
    find_photos,
    masks_in,
)
from hca_storage.errors import InputError
from hca_storage.files.locations import Location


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
        dataset = maps_alone(found.folders, lister(how))
        if masks:
            dataset.attach("mask", masks_in(masks, dataset.unlisted, lister(how))[0])
    given = found.attach(dataset, out, lister(how))
    fused = fusion.graph([automata.refine(each) if images else each for each in given.values()])
    job = Job(
        "fuse", dataset.complete() if common else dataset, {"fuse": fused, **given}, out, stated
    )
    return execute(_with_files(job, Exports(export, aspect, main_object, trim, background)), how)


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
