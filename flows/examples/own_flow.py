"""Your own Prefect flow, which takes superpixels and features from us and goes on by itself.

python own_flow.py PHOTOS
"""

import sys

from prefect import flow, task

from hca_flows import run
from hca_storage import open_store


@task
def most_unusual(run_id: str) -> str:
    """The photo whose mean token is furthest from the dataset's."""
    tokens = open_store().dataset("features", run=run_id).tokens
    means = tokens.mean(["row", "column"]).compute()
    distances = ((means - means.mean("image")) ** 2).sum("channel")
    return distances.idxmax().item()


@flow
def explore(photos: str) -> str:
    summary = run(photos, stages=["superpixels", "features"])  # a subflow, cached in the store
    return most_unusual(summary.run)


if __name__ == "__main__":
    print(explore(sys.argv[1]))
