"""Committing a batch's packs. A distant store takes them while the next stage is computed."""

from concurrent.futures import Future, ThreadPoolExecutor

from hca_flows.plan.batch import Batch, Outcome
from hca_storage.files.locations import is_remote
from hca_storage.store.packs import PackWriter

MOST_UNDER_WAY = 4  # each holds its pack in memory


class Commits:
    def __init__(self, batch: Batch, outcome: Outcome) -> None:
        self.outcome = outcome
        # If a lone image kills its worker, the first stage not committed is held to be the cause.
        self._may_overlap = is_remote(batch.context.store) and len(batch.items) > 1
        self._pool = ThreadPoolExecutor(MOST_UNDER_WAY)
        self._under_way: dict[str, tuple[PackWriter, Future[None]]] = {}

    def start(self, writer: PackWriter) -> None:
        if len(self._under_way) == MOST_UNDER_WAY:
            self.wait_for(next(iter(self._under_way)))
        self._under_way[writer.stage_key] = writer, self._pool.submit(writer.commit)
        if not self._may_overlap:
            self.wait_for(writer.stage_key)

    def wait_for(self, stage_key: str) -> None:
        """Then the outcome knows where that stage's results are. Raises what the commit did."""
        if stage_key in self._under_way:
            writer, commit = self._under_way.pop(stage_key)
            with self.outcome.timing("store"):
                commit.result()
            for each in writer.committed:
                self.outcome.commits.append(each)
                self.outcome.stored |= {(stage_key, h): each.pack for h in each.results}

    def wait_for_all(self) -> None:
        for stage_key in list(self._under_way):
            self.wait_for(stage_key)

    def close(self) -> None:
        self._pool.shutdown()
