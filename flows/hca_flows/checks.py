"""Whether a worker is fit for a job: the same store, files, code and weights as the client."""

from functools import cache
from pathlib import Path

from hca_core.weights import WeightsError, WeightsSettings, locate_weights, version_of
from hca_flows.batch import Batch, Context
from hca_flows.errors import SetupError
from hca_flows.fingerprint import fingerprint
from hca_flows.steps import Step, code_of
from hca_storage.digests import digest_file
from hca_storage.folders import Folder, read_bytes
from hca_storage.redaction import describe_error, redact

# Remembered from its first use: a worker goes on running the code that it imported.
_loaded_code = cache(fingerprint)


@cache
def _weights_digest(path: Path, version: object) -> str:
    return digest_file(str(path))


def check_worker(context: Context, steps: list[Step]) -> None:
    """Refuse to put a result under a key that does not describe it, or in another store."""
    store = Folder(context.store)
    if not store.exists(f"runs/{context.run_id}.json"):
        raise SetupError(f"cannot see the store {store}")
    waiting = list(steps)
    for step in waiting:
        waiting += [p for p in step.parents if isinstance(p, Step) and not p.stored]
        code = code_of(step.node, _loaded_code)
        if differing := sorted({name for name, _ in code.items() ^ step.code.items()}):
            raise SetupError(
                f"has other code than the client: {', '.join(differing)}; update and restart it"
            )
        if isinstance(settings := step.node.settings, WeightsSettings):
            path = locate_weights(settings.weights)
            if _weights_digest(path, version_of(path)) != step.weights:
                raise SetupError(f"has other weights than the client at {path}")


def find_fault(batch: Batch, api_url: str) -> str | None:
    """What keeps this worker from a job such as ``batch``, if anything."""
    from hca_flows.prefect_server import probe

    doing = f"reach the store {redact(batch.context.store)}"
    try:
        check_worker(batch.context, list(batch.todo))
        Folder(batch.context.store).write(f"leases/.{batch.context.run_id}", b"")
        Folder(batch.context.store).delete(f"leases/.{batch.context.run_id}")
        for url in batch.items[0].urls.values():
            doing = f"read {redact(url)}"
            read_bytes(url, 1)
    except (SetupError, WeightsError) as error:
        return str(error)
    except Exception as error:
        return f"cannot {doing}: {describe_error(error)}"
    if cause := probe(api_url):
        if "//127." in api_url:
            cause += "; workers on other hosts need a server of yours, in PREFECT_API_URL"
        return f"cannot reach the Prefect server {redact(api_url)}: {cause}"
    return None
