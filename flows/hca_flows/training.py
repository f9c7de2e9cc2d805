"""Training a prior on examples that stream from the store, which then keeps the result."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from hca_core.fitting import Example, FitSettings, fit_head
from hca_core.stage import Arrays
from hca_flows.children import Child
from hca_flows.errors import BrokenOffError, WorkerDiedError
from hca_flows.fingerprint import fingerprint
from hca_storage.digests import as_digests, digest
from hca_storage.errors import DamagedPackError
from hca_storage.folders import Folder
from hca_storage.index import Index
from hca_storage.packs import PackWriter

SHUFFLED_PHOTOS = 128  # read from the store at a time

Views = list[tuple[str, str]]  # the recipes of each view's features and target


def trained_head(
    store: Folder, views: Views, subjects: np.ndarray, settings: FitSettings
) -> tuple[Any, bool]:
    """The stored head, or a newly trained one, and which it is."""
    identity = json.dumps(
        [views, settings.model_dump(), fingerprint(fit_head.__module__), SHUFFLED_PHOTOS]
    )
    recipe, subject = f"fit-{digest(identity)[:20]}", digest(subjects.tobytes())
    for _, head in Index(store, recipe, writable=True).read(as_digests([subject])):
        return head, False
    child = Child()  # on one thread, so that the result is the same on any number of cores
    with child.process:
        try:
            head = child.call(_train, store, views, subjects, settings)()
        except WorkerDiedError:
            raise BrokenOffError("the training process died; is memory short?") from None
    writer = PackWriter(store, recipe)
    writer.add(subject, head)
    writer.commit()
    return head, True


def _train(store: Folder, views: Views, subjects: np.ndarray, settings: FitSettings) -> Arrays:
    indexes = [[Index(store, recipe, writable=True) for recipe in view] for view in views]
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
