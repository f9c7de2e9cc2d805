"""Scripts that Dask runs in the schedulers and workers that we start."""

# Dask cannot be told to open no HTTP server, and that server asks for no credentials.
CLOSE_HTTP = "def dask_setup(server): server.http_server.stop()"
# A model's memory cannot be spilled, so a worker that paused for it would never resume.
NEVER_PAUSE = "def dask_setup(worker): worker.memory_manager.memory_pause_fraction = False"
