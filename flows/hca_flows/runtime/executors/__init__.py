"""Where batches run: in child processes, or on a Dask cluster."""
