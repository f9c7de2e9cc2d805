"""``hca fit``: features and targets as a job, then training, then the prior's file."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hca_core.backbones.dinov2 import TokenSettings, token_features
from hca_core.backbones.vit import FEWEST_PATCHES
from hca_core.methods.hca_self import HcaSelf, backbone_of
from hca_core.priors.learned import METADATA_KEY, encode_prior
from hca_core.priors.training import FitSettings
from hca_core.priors.views import cropped_view, pasted_view, target
from hca_core.settings import Settings
from hca_core.stage import Node, walk
from hca_core.weights import HUB, hash_of_weights
from hca_flows.fitting.training import trained_head
from hca_flows.messages import with_messages
from hca_flows.options import Options
from hca_flows.plan.inputs import Locations, listed
from hca_flows.plan.job import Job
from hca_flows.runtime.listings import lister
from hca_flows.runtime.pipeline import execute
from hca_flows.runtime.repairs import until_undamaged
from hca_flows.summary import Summary
from hca_storage.datasets.finding import find_photos
from hca_storage.errors import InputError
from hca_storage.files.access import read_bytes
from hca_storage.files.folders import Folder
from hca_storage.files.locations import Location, to_url


class Fit(Settings):
    features: TokenSettings = TokenSettings()
    # Stricter than the default, so that the head learns to leave out what is beside the subject.
    teacher: HcaSelf = HcaSelf().updated(
        {"zoom.enabled": True, "subject.likeness": 0.5, "finish.midpoint": 0.5}
    )
    fit: FitSettings = FitSettings()

    def views(self) -> list[tuple[Node, Node]]:
        """The features and the target of each view of a photo.

        With the default features, the teacher has computed those of its own passes already.
        """
        working, teacher = self.teacher.working(), self.teacher.graph()
        fewer = max(self.features.patches * 5 // 6, FEWEST_PATCHES)
        views = {
            "": (working, self.features.patches),
            "crop": (cropped_view(working=working), fewer),
            "pasted": (pasted_view(working=working, teacher=teacher), fewer),
        }
        for node in walk(teacher):
            if node.stage.name == "zoom":
                views["zoom"] = node, self.teacher.zoom.patches
        return [
            (
                token_features(self.features.updated({"patches": n}), working=view, label=label),
                target(teacher=teacher, view=view, label=label),
            )
            for label, (view, n) in views.items()
        ]


@with_messages
def fit(
    inputs: Locations, out: Location, *, settings: Mapping[str, Any] | None = None, **options: Any
) -> Summary:
    """Learn a prior from unlabelled photos. Use it with ``{"prior.weights": out}``."""
    started = time.time()
    how, chosen = Options().updated(options), Fit().updated(settings or {})
    folder, _, name = to_url(out).rpartition("/")
    _refuse_other_files(to_url(out))
    found = find_photos(listed(inputs), None, lister(how))
    views = chosen.views()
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
            assert summary.run
            head, trained = trained_head(
                Folder(how.store), summary.run, keys, input_hashes, chosen.fit
            )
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
