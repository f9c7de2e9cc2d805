"""``hca fit``: features and targets as a job, then training, then the prior's file."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from hca_core.colour import GridSettings
from hca_core.fitting import FitSettings, cropped_view, target
from hca_core.learned_prior import METADATA_KEY, encode_prior
from hca_core.methods.hca_dino import HcaDino
from hca_core.methods.hca_self import backbone_of
from hca_core.settings import Settings
from hca_core.tokens import TokenSettings, token_features
from hca_flows.errors import BrokenOffError
from hca_flows.inputs import Locations, listed
from hca_flows.job import Job
from hca_flows.options import Options
from hca_flows.pipeline import execute
from hca_flows.summary import Summary
from hca_flows.training import trained_head
from hca_storage.datasets import Dataset, find_photos
from hca_storage.errors import DamagedPackError, InputError
from hca_storage.folders import Folder, Location, read_bytes, to_url

MOST_REPAIRS = 20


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
    found = find_photos(listed(inputs))
    working, teacher = chosen.teacher.working(), chosen.teacher.graph()
    views = [
        (token_features(chosen.features, working=working), target(teacher=teacher)),
        (
            token_features(chosen.features, working=cropped_view(working=working), label="crop"),
            target(teacher=teacher, cropped_like=working, label="crop"),
        ),
    ]
    photos = Dataset(found.names, {"image": found.files["image"]})
    job = Job("fit", photos, {}, also=[node for view in views for node in view])
    for _ in range(MOST_REPAIRS):
        summary = execute(job, how)
        if not (done := summary.details) or not len(done.done):
            return summary
        recipes = [
            (done.steps[features].recipe, done.steps[grey].recipe) for features, grey in views
        ]
        subjects = np.unique(done.digests["image"][done.done])
        try:
            head, trained = trained_head(Folder(how.store), recipes, subjects, chosen.fit)
        except DamagedPackError:
            continue
        count = len(done.done)
        summary.seconds["total"] = round(time.time() - started, 3)
        summary.stages["fit"] = {"computed": count * trained, "reused": count * (not trained)}
        description = {
            **backbone_of(chosen.features),
            "photos": len(subjects),
            "fit": chosen.fit.model_dump(),
        }
        Folder(folder).write(name, encode_prior(head, description))
        return summary
    raise BrokenOffError("the store keeps losing data")


def _refuse_other_files(url: str) -> None:
    try:
        if METADATA_KEY.encode() not in read_bytes(url, 4096):
            raise InputError(f"{url} exists and is not a prior; choose another --out")
    except FileNotFoundError:
        pass
    except (IsADirectoryError, NotADirectoryError):
        raise InputError(f"--out {url} must name a file") from None
