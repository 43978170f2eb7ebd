"""The list of reports, and what the build adds to a report: its claims with their evidence."""

import re
from collections.abc import Iterator, Sequence

from generator.analysis.claim_wording import CheckedClaim
from generator.analysis.summaries import Total
from generator.analysis.wording import CHECKED_NOTE, percent_span
from generator.gates.reports import Report
from generator.pages import addresses, cells, tables
from generator.pages.evidence import SiteEvidence
from generator.render import blocks as b
from generator.render.blocks import Aside, Badge, Code, Inline, Link, PassBar
from generator.render.markdown import plain_text
from runner.records.text import counted

_CHECKED = Badge("✓ checked:", "good")
_IMITATED_MARK = re.compile(r"[✓✔☑✅]\ufe0f? *(\**)checked(\**:)?", re.IGNORECASE)
_MOST_TASKS = 500
_MOST_LINKS = 20


def reports_page(evidence: SiteEvidence) -> b.Page:
    """Returns the list of every report, with its checked claims."""
    lead = (
        "Each title and report is its author's own. Only the text marked as checked is written "
        "from the trials."
    )
    blocks: list[b.Block] = [b.Paragraph(lead, "lead")]
    if evidence.listed_reports:
        blocks.append(report_cards(evidence.listed_reports, 12))
    else:
        command = Code("evallab report new NAME")
        blocks.append(b.Paragraph(["There is none yet. Draft one: ", command]))
    return b.Page(addresses.REPORTS, "Reports", blocks, summary="Every report, with its claims.")


def report_cards(reports: Sequence[Report], most_claims: int) -> b.Panels:
    return b.Panels([_card(report, most_claims) for report in reports], "stack")


def without_mark(text: str) -> str:
    """Returns an author's text without our mark, which a pasted claim would bring with it."""
    return _IMITATED_MARK.sub(
        lambda m: f"{m[1]}not checked{m[2]}" if m[2] else f"{m[1]}checked", text
    )


def report_notice(report: Report) -> b.Notice:
    """Returns the notice that says how much of a report the build has checked."""
    if not report.claims:
        return b.Notice("No checked claims.", "All of this text is the author's own.", "plain")
    frozen = f" Its evidence was frozen on {report.frozen_at:%Y-%m-%d}." if report.frozen_at else ""
    return b.Notice("What is checked.", CHECKED_NOTE + frozen, "plain")


def claim_panel(claim: CheckedClaim) -> b.Panel:
    """Returns a claim with its sentence and its trials, or with the reasons why it fails."""
    if not claim.supported or not claim.total:
        title: Inline = Badge("not supported", "bad")
        return b.Panel(title, [b.Bullets([str(problem) for problem in claim.problems])], "bad")
    sides = [(claim.name, claim.total)]
    if claim.comparison:
        sides.append((claim.comparison.b_name, claim.comparison.b))
    trials = [block for name, total in sides for block in _claim_trials(name, total)]
    blocks: list[b.Block] = [b.Bullets(claim.notes, style="notes")] if claim.notes else []
    if claim.examples:
        blocks.insert(0, _examples(claim))
    if claim.experiment:
        address = addresses.experiment_address(claim.experiment)
        blocks.append(b.Paragraph(Link("The experiment's plan and evidence", address), "small"))
    facts = b.Facts(claim.conditions)
    size = counted(sum(total.trials for _, total in sides), "trial")
    blocks.append(b.Folded(f"Its {size} and their conditions", [*trials, facts]))
    return b.Panel([_CHECKED, " ", claim.sentence], blocks, "good")


def authors_words(claim: CheckedClaim) -> list[b.Block]:
    """Returns a claim's `says`, if it has one, to stand outside its panel."""
    label = b.Strong("In the author's words, not checked:")
    return [b.Paragraph([label, f" “{without_mark(claim.says)}”"])] if claim.says else []


def _card(report: Report, most_claims: int) -> b.Panel:
    claims = [claim for claim in report.claims if claim.supported]
    shown = claims[:most_claims]
    # What every claim must be read with is said once.
    notes = shown[0].notes if shown else []
    common = [note for note in notes if all(note in claim.notes for claim in shown)]
    lines: list[Inline] = []
    for claim in shown:
        own = [note for note in claim.notes if note not in common]
        lines.append([_CHECKED, " ", claim.sentence, Aside(" ".join(own)) if own else ""])
    if more := len(claims) - len(shown):
        lines.append(Link(f"and {counted(more, 'more checked claim')}", report.address))
    blocks: list[b.Block] = [b.Paragraph(" ".join(common), "small")] if common else []
    if lines:
        blocks.append(b.Bullets(lines, style="rows"))
    else:
        blocks.append(b.Paragraph("No checked claims.", "small"))
    title = Link(without_mark(plain_text(report.title)), report.address)
    return b.Panel([title, Aside("the author's title, not checked")], blocks)


def _examples(claim: CheckedClaim) -> b.Block:
    """Returns links to the failures that a claim counts, each at the step that it rests on."""
    links: list[Inline] = []
    for trial, step in claim.examples[:_MOST_TASKS]:
        address = addresses.trial_address(trial) + (f"#step-{step}" if step else "")
        links.append([Link(cells.short_id(trial), address), f" ({trial.result.task_name})"])
    more = len(claim.examples) - len(links)
    listing = b.Paragraph([b.joined(links), f" and {more:,} more" if more else ""])
    return b.Folded(f"The {counted(len(claim.examples), 'failure')} that it counts", [listing])


def _claim_trials(name: str, total: Total) -> Iterator[b.Block]:
    rows: list[list[Inline]] = []
    for group in total.groups[:_MOST_TASKS]:
        passed = [trial for trial in group.fair if trial.outcome == "passed"]
        failed = [trial for trial in group.fair if trial.outcome != "passed"]
        bar = PassBar(group.passed, group.trials, cells.VERDICT_TONES[group.verdict])
        links = (
            cells.trial_links(t, _MOST_LINKS) if t else "" for t in (passed, failed, group.excluded)
        )
        rows.append([cells.task_link(group), [bar, f" {percent_span(group.interval)}"], *links])
    columns = ["Task", name, "Passed", "Failed", "Excluded"]
    yield tables.without_empty_columns(b.Table(f"Trials of {name}", columns, rows))
    if (more := len(total.groups) - _MOST_TASKS) > 0:
        yield b.Paragraph(f"{counted(more, 'more task')} left out of this table.", "small")
