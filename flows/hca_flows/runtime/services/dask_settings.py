"""Configuration and preload scripts for the Dask processes that we start."""

# Each connection would keep its last thousand messages, and ours hold whole batches.
NO_MESSAGE_LOG = {"distributed.admin.low-level-log-length": 0}

# Dask cannot be told to open no HTTP server, and that server asks for no credentials.
CLOSE_HTTP = "def dask_setup(server): server.http_server.stop()"
# A model's memory cannot be spilled, so a worker that paused for it would never resume.
NEVER_PAUSE = "def dask_setup(worker): worker.memory_manager.memory_pause_fraction = False"
