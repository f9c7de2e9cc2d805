"""``hca fit``: features and targets as a job, then training, then the prior's file."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hca_core.backbones.dinov2 import TokenSettings, token_features
from hca_core.image.colour import GridSettings
from hca_core.methods.hca_dino import HcaDino
from hca_core.methods.hca_self import backbone_of
from hca_core.priors.learned import METADATA_KEY, encode_prior
from hca_core.priors.training import FitSettings, cropped_view, target
from hca_core.settings import Settings
from hca_core.weights import HUB, hash_of_weights
from hca_flows.fitting.training import trained_head
from hca_flows.options import Options
from hca_flows.plan.inputs import Locations, listed
from hca_flows.plan.job import Job
from hca_flows.runtime.listings import lister
from hca_flows.runtime.pipeline import execute
from hca_flows.runtime.repairs import until_undamaged
from hca_flows.summary import Summary
from hca_storage.datasets.finding import find_photos
from hca_storage.errors import InputError
from hca_storage.files.folders import Folder, Location, read_bytes, to_url


class Fit(Settings):
    features: TokenSettings = TokenSettings(patches=400)
    teacher: HcaDino = HcaDino(grid=GridSettings(pixels=30_000))  # for sharper targets
    fit: FitSettings = FitSettings()


def fit(
    inputs: Locations, out: Location, *, settings: Mapping[str, Any] | None = None, **options: Any
) -> Summary:
    """Learn a prior from unlabelled photos. Use it with ``{"prior.weights": out}``."""
    started = time.time()
    how, chosen = Options().updated(options), Fit().updated(settings or {})
    folder, _, name = to_url(out).rpartition("/")
    _refuse_other_files(to_url(out))
    found = find_photos(listed(inputs), None, lister(how))
    working, teacher = chosen.teacher.working(), chosen.teacher.graph()
    views = [
        (token_features(chosen.features, working=working), target(teacher=teacher)),
        (
            token_features(chosen.features, working=cropped_view(working=working), label="crop"),
            target(teacher=teacher, cropped_like=working, label="crop"),
        ),
    ]
    photos = replace(found, files={"image": found.files["image"]})
    job = Job("fit", photos, {}, also=[node for view in views for node in view])
    for attempt in until_undamaged():
        with attempt:
            summary = execute(job, how)
            if not (done := summary.details) or not len(done.done):
                return summary
            keys = [
                (done.steps[tokens].stage_key, done.steps[grey].stage_key) for tokens, grey in views
            ]
            input_hashes = np.unique(done.digests["image"][done.done])
            head, trained = trained_head(Folder(how.store), keys, input_hashes, chosen.fit)
    count, weights = summary.images - len(summary.failed), chosen.features.weights
    summary.seconds["total"] = round(time.time() - started, 3)
    summary.stages["fit"] = {"computed": count * trained, "reused": count * (not trained)}
    description = {
        **backbone_of(chosen.features),
        "weights": hash_of_weights(weights),
        "hub": weights if weights.startswith(HUB) else None,  # spares hashing them again
        "photos": len(input_hashes),
        "fit": chosen.fit.model_dump(),
    }
    Folder(folder).write(name, encode_prior(head, description))
    return summary


def _refuse_other_files(url: str) -> None:
    try:
        if METADATA_KEY.encode() not in read_bytes(url, 4096):
            raise InputError(f"{url} exists and is not a prior; choose another --out")
    except FileNotFoundError:
        pass
    except (IsADirectoryError, NotADirectoryError):
        raise InputError(f"--out {url} must name a file") from None
