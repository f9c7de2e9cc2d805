"""The process behind ``OwnServer``: Prefect's API on a socket that it inherits."""

import socket
import sys

from hca_flows.runtime.services.environment import collect_garbage_less_often

if __name__ == "__main__":
    collect_garbage_less_often()
    import uvicorn
    from prefect.server.api.server import create_app

    server = uvicorn.Server(uvicorn.Config(create_app(), log_level="error", lifespan="on"))
    server.run(sockets=[socket.socket(fileno=int(sys.argv[1]))])
