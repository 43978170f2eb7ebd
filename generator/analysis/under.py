from collections.abc import Sequence

from generator.analysis.summaries import Group
from generator.analysis.wording import percent


def why_under_rate(groups: Sequence[Group], least: float | None) -> str | None:
    """Says why the mean pass rate of the groups fails `--fail-under`, if it does."""
    if least is None:
        return None
    rates = [group.pass_rate for group in groups if group.pass_rate is not None]
    if not rates:
        return "No fair trial, so --fail-under is not met."
    rate = sum(rates) / len(rates)
    if round(rate, 9) < least:
        return f"The pass rate, {percent(rate)}, is under {percent(least)} (--fail-under)."
    return None
