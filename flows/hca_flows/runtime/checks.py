"""Whether a worker is fit for a job: the same store, files, code and weights as the client."""

from hca_core.weights import WeightsError, WeightsSettings, hash_of_weights
from hca_flows.errors import SetupError
from hca_flows.plan.batch import Batch, Context
from hca_flows.plan.code import CodeReader
from hca_flows.plan.keys import Step
from hca_flows.runtime.loaded_code import LOADED
from hca_storage.files.access import size_of
from hca_storage.files.folders import Folder
from hca_storage.files.locations import is_web
from hca_storage.files.redaction import describe_error, redact


def check_worker(context: Context, steps: list[Step]) -> None:
    """Refuse to put a result under a key that does not describe it, or in another store."""
    store = Folder(context.store)
    if not store.exists(f"runs/{context.run_id}.json"):
        raise SetupError(f"cannot see the store {store}")
    LOADED.look()
    check_code(steps)


def check_code(steps: list[Step]) -> None:
    """And their weights."""
    waiting, reader = list(steps), CodeReader(LOADED.read)
    for step in waiting:
        waiting += [p for p in step.parents if isinstance(p, Step) and not p.stored]
        code = reader.of(step.node)
        if code.identity != step.code.identity:
            differing = sorted({name for name, _ in code.parts.items() ^ step.code.parts.items()})
            raise SetupError(
                f"has other code than the client: {', '.join(differing)}; update and restart it"
            )
        settings = step.node.settings
        if (
            isinstance(settings, WeightsSettings)
            and hash_of_weights(settings.weights) != step.weights
        ):
            raise SetupError(
                f"has other weights than the client as {settings.weights}; was that file replaced?"
            )


def cannot_reach(address: str) -> str | None:
    """A web address is not tried: that one is dead says nothing of the worker."""
    try:
        if not is_web(address):
            size_of(address)
    except Exception as error:
        return f"cannot read {redact(address)}: {describe_error(error)}"
    return None


def find_fault(batch: Batch, api_url: str) -> str | None:
    """What keeps this worker from a job such as ``batch``, if anything."""
    from hca_flows.runtime.services.prefect_server import probe

    try:
        check_worker(batch.context, list(batch.todo))
        Folder(batch.context.store).write(f"leases/.{batch.context.run_id}", b"")
        Folder(batch.context.store).delete(f"leases/.{batch.context.run_id}")
    except (SetupError, WeightsError) as error:
        return str(error)
    except Exception as error:
        return f"cannot reach the store {redact(batch.context.store)}: {describe_error(error)}"
    for file in batch.items[0].files.values():
        if not file.content and (fault := cannot_reach(file.address)):
            return fault
    if cause := probe(api_url):
        if "//127." in api_url:
            cause += "; workers on other hosts need a server of yours, in PREFECT_API_URL"
        return f"cannot reach the Prefect server {redact(api_url)}: {cause}"
    return None
