"""Training a prior on examples that stream from the store, which then keeps the result."""

import json
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from hca_core.priors.training import Example, FitSettings, fit_head
from hca_core.stage import Arrays
from hca_flows.errors import BrokenOffError, WorkerDiedError
from hca_flows.plan.fingerprint import fingerprint
from hca_flows.runtime.executors.children import Child
from hca_storage.errors import DamagedPackError
from hca_storage.files.folders import Folder
from hca_storage.files.hashing import as_digests, digest
from hca_storage.store.index import Index
from hca_storage.store.packs import PackWriter
from hca_storage.store.runs import add_result

SHUFFLED_PHOTOS = 128  # read from the store at a time

Views = list[tuple[str, str]]  # the stage keys of each view's features and target


def trained_head(
    store: Folder, run_id: str, views: Views, input_hashes: np.ndarray, settings: FitSettings
) -> tuple[Any, bool]:
    """The stored head, or a newly trained one, and which it is."""
    identity = json.dumps(
        [views, settings.model_dump(), fingerprint(fit_head).digest, SHUFFLED_PHOTOS]
    )
    stage_key, input_hash = f"fit-{digest(identity)[:20]}", digest(input_hashes.tobytes())
    add_result(store, run_id, stage_key, input_hash)
    for _, head in Index(store, stage_key, writable=True).read(as_digests([input_hash])):
        return head, False
    logging.getLogger(__name__).info("Training the prior, for %d steps.", settings.steps)
    child = Child()  # on one thread, so that the result is the same on any number of cores
    with child.process:
        try:
            head = child.call(_train, store, views, input_hashes, settings)()
        except WorkerDiedError:
            raise BrokenOffError("the training process died; is memory short?") from None
    writer = PackWriter(store, stage_key)
    writer.add(input_hash, head)
    writer.commit()
    return head, True


def _train(store: Folder, views: Views, input_hashes: np.ndarray, settings: FitSettings) -> Arrays:
    indexes = [[Index(store, stage_key, writable=True) for stage_key in view] for view in views]
    random = np.random.default_rng(settings.seed)

    def examples() -> Iterator[Example]:
        while True:
            order = random.permutation(input_hashes)
            for start in range(0, len(order), SHUFFLED_PHOTOS):
                some, pairs = order[start : start + SHUFFLED_PHOTOS], []
                for view in indexes:
                    features, greys = (dict(index.read(some)) for index in view)
                    if len(features) < len(some) or len(greys) < len(some):
                        raise DamagedPackError("results have vanished")
                    pairs += [(features[row], greys[row]) for row in range(len(some))]
                yield from (pairs[row] for row in random.permutation(len(pairs)))

    return fit_head(examples(), settings)
