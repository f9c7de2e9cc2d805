"""The process behind ``OwnServer``: Prefect's API on a socket that it inherits."""

import socket
import sys

import hca_flows.fewer_collections  # noqa: F401  # isort: skip

import uvicorn
from prefect.server.api.server import create_app

if __name__ == "__main__":
    server = uvicorn.Server(uvicorn.Config(create_app(), log_level="error", lifespan="on"))
    server.run(sockets=[socket.socket(fileno=int(sys.argv[1]))])
