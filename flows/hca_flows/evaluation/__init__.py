"""Several jobs as one: suites of datasets, nightly runs and the papers' experiments."""
