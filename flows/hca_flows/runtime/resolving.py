"""From a job to its keys: hashing its files and weights, and choosing the networks' precision."""

from collections.abc import Callable
from functools import cache, partial

from hca_core.stage import walk
from hca_core.weights import WeightsError, locate_weights
from hca_flows.options import Options
from hca_flows.plan.batch import Failure
from hca_flows.plan.code import CodeReader
from hca_flows.plan.job import Job
from hca_flows.plan.keyed_job import KeyedJob
from hca_flows.plan.keys import has_auto_precision, resolve
from hca_flows.results.state import RunState
from hca_storage.files.folders import single_file
from hca_storage.files.hashing import DigestMemory
from hca_storage.files.redaction import unreadable
from hca_storage.store.format import note_precision, precisions_used
from hca_storage.store.index import Indexes


def resolve_job(
    job: Job, options: Options, memory: DigestMemory, fit_precisions: Callable[[], list[str]]
) -> RunState:
    """The state before any work. ``fit_precisions`` asks the machine that would run a network."""
    store, dataset = memory.store, job.dataset
    nodes = [*job.targets(), *(picture.node for picture in job.pictures)]
    roles = [role for role in dataset.files if any(role in node.roles for node in nodes)]
    hashed = {role: memory.digests(dataset.files[role]) for role in roles}
    digests = {role: column for role, (column, _) in hashed.items()}
    weights, code, indexes = (
        cache(partial(_weights, memory)),
        CodeReader(),
        Indexes(store, memory.writable),
    )

    def state_in(precision: str) -> RunState:
        keyed = KeyedJob(job, resolve(nodes, weights, precision, code), digests)
        state = RunState(keyed, indexes, options.retry_failed)
        for item, reason in dataset.missing.items():
            state.fail(item, Failure("", reason))
        for role, (_, errors) in hashed.items():
            for item, error in errors.items():
                state.fail(item, Failure(role, unreadable(error)))
        return state

    if not any(map(has_auto_precision, walk(*nodes))):
        return state_in("auto")
    work = {name: state_in(name).plan().network_items for name in precisions_used(store)}
    precision = choose_precision(work, len(dataset), fit_precisions)
    if memory.writable and precision not in work:
        note_precision(store, precision)
    return state_in(precision)


def choose_precision(
    work: dict[str, int], images: int, fit_precisions: Callable[[], list[str]]
) -> str:
    """The machine's fastest, unless the store has most of the features in another that suits it.

    ``work`` is how many images would need the network, for each precision that the store has.
    """
    for name in work:
        if not work[name]:  # so there is no need to start torch, or a cluster, in order to ask
            return name
    fastest, *slower = fit_precisions()
    costs = {fastest: work.get(fastest, images)} | {n: 2 * work[n] for n in slower if n in work}
    return min(costs, key=costs.__getitem__)


def _weights(memory: DigestMemory, name: str) -> tuple[str, str]:
    path = str(locate_weights(name).absolute())
    digests, errors = memory.digests([single_file(path)])
    for error in errors.values():
        raise WeightsError(f"{name} {unreadable(error)}")
    return name if "://" in name else path, digests[0].decode()
