"""Datasets from Python. Each function also works inside a Prefect flow, as a subflow.

Keywords beyond those named are ``Options``: ``store``, ``workers``, ``dry_run`` and so on;
and ``mask_foreground``, ``mask_ignore``, ``mask_orientation`` and ``mask_stretch``.
Images that fail are listed in the summary; wrong usage raises before any work.
"""
