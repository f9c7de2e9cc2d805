"""``hca fit``: learning a prior from unlabelled photos."""
