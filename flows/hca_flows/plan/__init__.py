"""From a job to its keys, plan and batches. Nothing here changes a result or an output."""
