"""``hca fit``: features and targets as a job, then training that streams them from the store."""

import json
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from hca_core.colour import GridSettings
from hca_core.fitting import Example, FitSettings, cropped_view, fit_head, target
from hca_core.learned_prior import METADATA_KEY, encode_prior
from hca_core.methods.hca_dino import HcaDino
from hca_core.methods.hca_self import backbone_of
from hca_core.settings import Settings
from hca_core.stage import Arrays
from hca_core.tokens import TokenSettings, token_features
from hca_flows.api import Locations, listed
from hca_flows.children import Child
from hca_flows.errors import BatchError, BrokenOffError, WorkerDiedError
from hca_flows.fingerprint import fingerprint
from hca_flows.job import Job
from hca_flows.options import Options
from hca_flows.pipeline import execute
from hca_flows.summary import Summary
from hca_storage.datasets import Dataset, find_photos
from hca_storage.digests import as_digests, digest
from hca_storage.errors import DamagedPackError, InputError
from hca_storage.folders import Folder, Location, read_bytes, to_url
from hca_storage.index import Index
from hca_storage.packs import PackWriter

SHUFFLED_PHOTOS = 128  # read from the store at a time
MOST_REPAIRS = 20

Views = list[tuple[str, str]]  # the recipes of each view's features and target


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
            head, trained = _head(Folder(how.store), recipes, subjects, chosen.fit)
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


def _head(
    store: Folder, views: Views, subjects: np.ndarray, settings: FitSettings
) -> tuple[Any, bool]:
    """The stored head, or a newly trained one, and which it is."""
    identity = json.dumps(
        [views, settings.model_dump(), fingerprint(fit_head.__module__), SHUFFLED_PHOTOS]
    )
    recipe, subject = f"fit-{digest(identity)[:20]}", digest(subjects.tobytes())
    for _, head in Index(store, recipe).read(as_digests([subject])):
        return head, False
    child = Child()  # on one thread, so that the result is the same on any number of cores
    with child.process:
        try:
            head = child.call(train, store, views, subjects, settings)()
        except (BatchError, WorkerDiedError) as error:
            cause = str(error) or "its process died"
            raise BrokenOffError(f"training failed: {cause}") from None
    writer = PackWriter(store, recipe)
    writer.add(subject, head)
    writer.commit()
    return head, True


def train(store: Folder, views: Views, subjects: np.ndarray, settings: FitSettings) -> Arrays:
    indexes = [(Index(store, features), Index(store, grey)) for features, grey in views]
    random = np.random.default_rng(settings.seed)

    def examples() -> Iterator[Example]:
        while True:
            order = random.permutation(subjects)
            for start in range(0, len(order), SHUFFLED_PHOTOS):
                some, shelf = order[start : start + SHUFFLED_PHOTOS], []
                for pair in indexes:
                    features, greys = (dict(index.read(some)) for index in pair)
                    if len(features) < len(some) or len(greys) < len(some):
                        raise DamagedPackError("results have vanished")
                    shelf += [(features[row], greys[row]) for row in range(len(some))]
                yield from (shelf[row] for row in random.permutation(len(shelf)))

    return fit_head(examples(), settings)
