"""The process behind ``OwnServer``: Prefect's API on a socket that it inherits."""

import asyncio
import os
import socket
import sqlite3
import sys
import tempfile
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path

from hca_flows.runtime.services.environment import collect_garbage_less_often
from hca_storage.files.folders import Folder
from hca_storage.files.records import fetch_large, seal_large


def create_database(path: Path) -> None:
    """Prefect's migrations are most of a server's start, so an empty database is kept to copy."""
    cache, name = Folder(user_cache_path("hca-saliency")), f"prefect-{version('prefect')}.sqlite"
    draft = path.with_suffix(".partial")
    with suppress(OSError):
        if fetch_large(cache, name, draft):
            draft.replace(path)
            return
    from prefect.server.database import provide_database_interface

    asyncio.run(provide_database_interface().create_db())
    with suppress(OSError), tempfile.NamedTemporaryFile() as copy:  # the home may be read-only
        with closing(sqlite3.connect(path)) as empty, closing(sqlite3.connect(copy.name)) as saved:
            empty.backup(saved)
        seal_large(cache, name, Path(copy.name))


if __name__ == "__main__":
    collect_garbage_less_often()
    import uvicorn
    from prefect.server.api.server import create_app

    if not (database := Path(os.environ["PREFECT_HOME"], "prefect.db")).exists():
        create_database(database)
    # Recording each task costs a twentieth of a run, and without the UI nobody could look at them.
    is_unseen = "--ui" not in sys.argv
    app = create_app(ephemeral=is_unseen, webserver_only=is_unseen, final=True)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on"))
    server.run(sockets=[socket.socket(fileno=int(sys.argv[1]))])
