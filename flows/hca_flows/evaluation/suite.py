"""Several methods on several datasets, as a config file lists them."""

from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError

from hca_core.methods import configure
from hca_core.settings import Settings, SettingsError, describe_invalid
from hca_core.stage import Node, Source
from hca_flows.config import read_config, split_config
from hca_flows.messages import messages
from hca_flows.options import MASK_KEYS, Options, stated_of_masks
from hca_flows.plan.inputs import attach_maps, find_scored_photos
from hca_flows.plan.job import Job
from hca_flows.report.documents import report
from hca_flows.report.page import render_page
from hca_flows.report.tables import chosen_metrics, csv_bytes, latex_table
from hca_flows.runtime.listings import lister
from hca_flows.runtime.pipeline import execute
from hca_flows.summary import HEADLINE, Summary
from hca_storage.datasets.finding import find_masks
from hca_storage.files.locations import Location, to_url
from hca_storage.outputs.folder import publish

Name = Annotated[str, Field(pattern=r"^\w[\w .+-]*$")]  # it becomes a folder's name


class MaskKeys(Settings):
    """What is stated of the masks, for one dataset or for all."""

    mask_foreground: Any = None
    mask_ignore: Any = None
    mask_orientation: Any = None
    mask_stretch: Any = None

    def stated(self) -> dict[str, Any]:
        return self.model_dump(include=set(MASK_KEYS), exclude_none=True)


class DatasetEntry(MaskKeys):
    images: str | None = None
    """The photos, or the dataset's root."""
    masks: str | None = None
    maps: dict[str, str] = {}
    """Other methods' folders, by name."""


class Suite(MaskKeys):
    datasets: dict[Name, DatasetEntry] = Field(min_length=1)
    methods: dict[str, dict[str, Any]] = {}
    """Ours, by name: each has settings, and may have a ``method`` and a ``quality``."""
    metrics: tuple[str, ...] = Field(default=("max_f", "mae", "s_measure", "iou"), min_length=1)
    """The columns that each dataset has in the table."""
    common: bool = False
    out: str | None = None
    nightly: Any = None
    """Only ``hca nightly`` reads it."""
    options: Options
    path: str
    """Of the config file."""

    @classmethod
    def read(cls, path: Location, **overrides: Any) -> Self:
        keys = [key for key in cls.model_fields if key not in ("options", "path")]
        given, unknown = split_config(read_config(path), keys)
        given |= overrides
        options = Options().updated({key: given.pop(key) for key in given.keys() - keys})
        try:
            suite = cls.model_validate(
                {**given, **unknown, "options": options, "path": to_url(path)}
            )
        except ValidationError as error:
            raise SettingsError(f"{path}: {describe_invalid(error)}") from None
        _ = suite.graphs  # a wrong setting should fail now
        chosen_metrics(suite.metrics)
        return suite

    @cached_property
    def graphs(self) -> dict[str, Node | Source]:
        """Once, so that every dataset gets the same checkpoint."""
        graphs: dict[str, Node | Source] = {}
        for name, entry in self.methods.items():
            settings = dict(entry)
            method, quality = settings.pop("method", name), settings.pop("quality", "balanced")
            graphs[name] = configure(str(method), settings, str(quality)).graph()
        return graphs

    def jobs(self, command: str) -> dict[str, Job]:
        """A job for each dataset, with its report in a sub-folder of ``out``."""
        jobs, list_shards = {}, lister(self.options)
        for name, entry in self.datasets.items():
            if not (self.methods or entry.maps) or self.methods.keys() & entry.maps:
                raise SettingsError(f"datasets.{name} needs maps or methods, with distinct names")
            if entry.images:
                dataset = find_scored_photos(entry.images, entry.masks, list_shards)
            elif entry.masks and not self.methods:
                dataset = find_masks(entry.masks, list_shards)
            else:
                raise SettingsError(f"datasets.{name} needs images")
            out = self.out and f"{self.out}/{name}"
            maps = {**self.graphs, **attach_maps(dataset, entry.maps, out, list_shards)}
            dataset = dataset.complete() if self.common else dataset
            stated = stated_of_masks(self.stated() | entry.stated())
            jobs[name] = Job(f"{command} {name}", dataset, maps, out, stated)
            jobs[name].documents += report(jobs[name])
        return jobs


def evaluate_suite(suite: Suite, command: str = "eval") -> dict[str, Summary]:
    """Score each dataset, and write one table of all."""
    with messages(suite.options):
        summaries = {name: execute(job, suite.options) for name, job in suite.jobs(command).items()}
    if suite.out and not suite.options.dry_run:
        by_dataset = {name: summary.metrics for name, summary in summaries.items()}
        names = list(dict.fromkeys([*HEADLINE, *suite.metrics]))
        rows = (
            [dataset, method, *(values[name] for name in names)]
            for dataset, metrics in by_dataset.items()
            for method, values in metrics.items()
        )
        files = {
            "table.tex": latex_table(by_dataset, suite.metrics),
            "table.csv": csv_bytes(["dataset", "method", *names], rows),
            "report.html": render_page("suite.html", by_dataset=by_dataset, metrics=suite.metrics),
        }
        publish(suite.out, files, clean=suite.options.clean)
    return summaries
