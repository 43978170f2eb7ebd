"""What `task mine` prints."""

from collections import Counter
from collections.abc import Sequence
from textwrap import indent

from evallab.cli.terminal import say, warn
from runner.authoring.mine import Mined, MiningOptions
from runner.records.text import counted

_MARGIN = " " * 9


def print_latest(results: Sequence[Mined]) -> None:
    """Commands, and a kind of failure's output, are shown once rather than for each candidate."""
    *earlier, mined = results
    say(f"{mined.status:<9}{mined.commit[:7]} {mined.date} {mined.title[:72]}")
    details = [f"as {mined.task}"] if mined.task else []
    if mined.test and not any(other.test and other.setup == mined.setup for other in earlier):
        details += [f"setup: {line}" for line in mined.setup]
        details += [f"test: {line}" for line in mined.test]
    if mined.reason:
        details.append(f"because {mined.reason}")
    if mined.output and not any(other.output and other.cause == mined.cause for other in earlier):
        details.append(indent(mined.output, "| "))
    details += [f"warning: {warning.message}" for warning in mined.warnings]
    say(indent("\n".join(details), _MARGIN))


def print_yield(request: MiningOptions, results: Sequence[Mined]) -> None:
    if not results:
        period = f" since {request.since}" if request.since else ""
        say(f"No commit or merged branch{period} changes both source and tests.")
        return
    statuses = Counter(mined.status for mined in results)
    causes = Counter(mined.cause.replace("_", " ") for mined in results if mined.cause)
    why = ", ".join(f"{count} {cause}" for cause, count in causes.most_common())
    parts = [f"{statuses['untried']} to try" if request.dry_run else f"{statuses['kept']} kept"]
    parts += [f"{statuses['known']} mined before"] if statuses["known"] else []
    parts += [f"{statuses['dropped']} dropped ({why})"] if causes else []
    say(f"\nOf {counted(len(results), 'candidate')}: {', '.join(parts)}.")
    if len(results) - statuses["dropped"] == request.limit:
        say(f"That meets --limit {request.limit}. Raise it to go further back.")
    if statuses["kept"]:
        say(f"Read each draft's prompt, then: evallab task audit {request.suite}")


def warn_of_private_code(suite: str) -> None:
    warn(
        f"warning: bundles/{suite}/ and these tasks' folders in runs/ hold the repository's code "
        'and tests. "private" keeps them off the site, not out of git: commit them only where '
        "that code may go."
    )


def document(request: MiningOptions, results: Sequence[Mined]) -> dict[str, object]:
    statuses = Counter(mined.status for mined in results)
    counts = {status: statuses[status] for status in ("kept", "dropped", "known", "untried")}
    return {"dry_run": request.dry_run, "suite": request.suite, **counts, "candidates": results}
