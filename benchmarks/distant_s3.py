"""An S3 server on loopback that answers as late as a real one does.

python benchmarks/distant_s3.py PORT
"""

import logging
import sys
import time

from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import run_simple

LATENCY_SECONDS = 0.02

s3 = create_backend_app("s3")


def delayed(environ, start_response):
    time.sleep(LATENCY_SECONDS)
    return s3(environ, start_response)


if __name__ == "__main__":
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    run_simple("127.0.0.1", int(sys.argv[1]), delayed, threaded=True)
