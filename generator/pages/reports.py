"""Claims as a report shows them, and the list of reports."""

from collections.abc import Iterator, Sequence

from generator.analysis.claims import CheckedClaim
from generator.analysis.summaries import Total
from generator.analysis.wording import CHECKED_NOTE, span
from generator.gates.reports import Report
from generator.pages import addresses
from generator.pages.cells import VERDICT_TONES, task_link, trial_links
from generator.pages.evidence import SiteEvidence
from generator.pages.tables import without_empty_columns
from generator.render import blocks as b
from generator.render.blocks import Aside, Badge, Code, Inline, Link, Score
from generator.render.markdown import plain_text
from runner.records.text import counted

CHECKED = Badge("✓ checked:", "good")
_MOST_TASKS = 500
_MOST_LINKS = 20


def claim_panel(claim: CheckedClaim) -> b.Panel:
    if not claim.supported or not claim.total:
        title: Inline = [Badge("not supported:", "bad"), " ", claim.says]
        return b.Panel(title, [b.Bullets([str(problem) for problem in claim.problems])], "bad")
    sides = [(claim.name, claim.total)]
    if claim.comparison:
        sides.append((claim.comparison.b_name, claim.comparison.b))
    evidence = [block for name, total in sides for block in _trials(name, total)]
    blocks: list[b.Block] = [
        b.Paragraph(claim.finding),
        *([b.Bullets(claim.notes, style="notes")] if claim.notes else []),
        b.Folded(
            f"Its {counted(sum(total.trials for _, total in sides), 'trial')} and their conditions",
            [*evidence, b.Facts(claim.conditions)],
        ),
    ]
    return b.Panel([CHECKED, " ", claim.says], blocks, "good")


def report_notice(report: Report) -> b.Notice:
    if not report.claims:
        return b.Notice("No checked claims.", "All of this text is the author's own.", "plain")
    frozen = f" Its evidence was frozen on {report.frozen_at:%Y-%m-%d}." if report.frozen_at else ""
    return b.Notice(f"{counted(len(report.claims), 'claim')}.", CHECKED_NOTE + frozen, "plain")


def report_title(report: Report) -> str:
    return plain_text(report.title)


def report_cards(reports: Sequence[Report], most_claims: int) -> b.Panels:
    return b.Panels([_card(report, most_claims) for report in reports], "stack")


def reports_page(evidence: SiteEvidence) -> b.Page:
    lead = (
        "Written by the lab's authors. A sentence marked as checked is tested against the trials."
    )
    blocks: list[b.Block] = [b.Paragraph(lead, "lead")]
    if evidence.listed_reports:
        blocks.append(report_cards(evidence.listed_reports, 12))
    else:
        blocks.append(
            b.Paragraph(["There is none yet. Draft one: ", Code("evallab report new NAME")])
        )
    return b.Page(addresses.REPORTS, "Reports", blocks, summary="Every report, with its claims.")


def _card(report: Report, most_claims: int) -> b.Panel:
    claims = [claim for claim in report.claims if claim.supported]
    shown = claims[:most_claims]
    # What every claim must be read with is said once.
    common = [
        note for note in (shown[0].notes if shown else ()) if all(note in c.notes for c in shown)
    ]
    lines: list[Inline] = [
        [
            CHECKED,
            " ",
            c.says,
            Aside(" ".join([c.finding, *(n for n in c.notes if n not in common)])),
        ]
        for c in shown
    ]
    if more := len(claims) - len(shown):
        lines.append(Link(f"and {counted(more, 'more checked claim')}", report.address))
    blocks: list[b.Block] = [b.Paragraph(" ".join(common), "small")] if common else []
    blocks.append(
        b.Bullets(lines, style="rows") if lines else b.Paragraph("No checked claims.", "small")
    )
    return b.Panel(Link(report_title(report), report.address), blocks)


def _trials(name: str, total: Total) -> Iterator[b.Block]:
    rows: list[list[Inline]] = []
    for group in total.groups[:_MOST_TASKS]:
        passed = [trial for trial in group.fair if trial.outcome == "passed"]
        failed = [trial for trial in group.fair if trial.outcome != "passed"]
        bar = Score(group.passed, group.trials, VERDICT_TONES[group.verdict])
        links = (trial_links(t, _MOST_LINKS) if t else "" for t in (passed, failed, group.excluded))
        rows.append([task_link(group), [bar, f" {span(group.interval)}"], *links])
    columns = ["Task", name, "Passed", "Failed", "Excluded"]
    yield without_empty_columns(b.Table(f"Trials of {name}", columns, rows))
    if (more := len(total.groups) - _MOST_TASKS) > 0:
        yield b.Paragraph(f"{counted(more, 'more task')} left out of this table.", "small")
