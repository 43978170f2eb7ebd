"""Where a run's trials take place, and which of the selected tasks can run there."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec

from evallab.cli.options import ProgressStyle
from evallab.cli.progress import JsonLines, Silent
from evallab.running.request import Request
from runner.agent import ConfiguredHarness
from runner.context import RunContext
from runner.programs import split_by, split_runnable
from runner.records.bundles import Bundle, Catalog
from runner.records.errors import CannotRun


@contextmanager
def open_bench(
    catalog: Catalog, selected: Sequence[Bundle], harness: ConfiguredHarness, request: Request
) -> Iterator[tuple[RunContext, list[Bundle], dict[str, str]]]:
    """With the tasks that can run, and why each other is skipped."""
    if request.scheduler is None:
        bundles, skipped = split_runnable(selected, request.select)
        with RunContext(harness.lab, catalog, request.keep_workspace) as context:
            yield context, bundles, skipped
        return
    if not find_spec("distributed"):
        raise CannotRun(
            "--scheduler needs Dask. Install evallab with its extra, agent-eval-lab[dask], "
            "or add the package `distributed` to its environment."
        )
    from runner.cluster import ClusterBench, Connection

    notes = JsonLines() if request.progress is ProgressStyle.json else Silent()
    with ClusterBench(
        harness.lab, catalog, Connection(request.scheduler.strip(), notes.note)
    ) as cluster:
        cluster.survey(selected, harness)
        yield cluster, *split_by(cluster.lacking, selected, request.select)
