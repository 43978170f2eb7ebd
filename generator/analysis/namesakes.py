"""Subjects of one harness and model: which settings tell them apart, and a name for each."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile

from generator.analysis.subjects import Subject, subject_names
from generator.analysis.summaries import Group
from generator.analysis.wording import listed
from runner.records.fields import fingerprint
from runner.records.trial import Configuration, GivenFile, Trial

_UNSET = "unset"
_LONGEST_VALUE = 40
_MOST_IN_A_NAME = 3
_HASH = re.compile(r"\w+:[0-9a-f]{32}")


def differing_settings(groups: Iterable[Group]) -> dict[Subject, dict[str, str]]:
    """Returns, for each subject with a namesake, its value of every setting that they differ in."""
    results: dict[Subject, list[Trial]] = defaultdict(list)
    for group in groups:
        results[group.subject] += (t.result for t in group.fair + group.excluded + group.stale)
    found = {}
    for namesakes in _namesakes(results):
        settings = [_settings(subject, results[subject]) for subject in namesakes]
        if len({frozenset(own.items()) for own in settings}) < len(namesakes):
            for subject, own in zip(namesakes, settings, strict=True):
                own |= _provenance(subject, results[subject])
        keys = dict.fromkeys(key for own in settings for key in own)
        varied = [key for key in keys if len({own.get(key) for own in settings}) > 1]
        for subject, own in zip(namesakes, settings, strict=True):
            found[subject] = {key: own.get(key, _UNSET) for key in varied}
    return found


def readable_names(groups: Sequence[Group]) -> dict[Subject, str]:
    """Names each subject for a reader, such as "codex/gpt-5 (effort=high)".

    Where a few settings do not tell namesakes apart, the name is the one that commands take.
    """
    names, settings = subject_names(group.subject for group in groups), differing_settings(groups)
    for namesakes in _namesakes(settings):
        labels = _labels([settings[subject] for subject in namesakes])
        for subject, label in zip(namesakes, labels, strict=True):
            if label and labels.count(label) == 1:
                names[subject] = f"{names[subject].removesuffix(f'#{subject.variant}')} ({label})"
    return names


def settings_text(settings: Mapping[str, str]) -> str:
    """Writes settings on a line, such as "effort=high, timeout=600"."""
    pairs = (f"{key}={_cut(value, 200)}" for key, value in settings.items())
    return listed(pairs, 8) or "nothing that was recorded"


def variant_settings(setup: Configuration | None) -> dict[str, str]:
    """Returns the settings of a variant, and the named files, with a short hash for contents."""
    variant, named = (setup.variant, setup.named_files) if setup else (None, [])
    found = {f"file {file.name}": file.sha256[:6] for file in named}
    if variant is None:
        return found
    instructions = [file.sha256[:6] for file in variant.files_of("instructions")]
    by_skill: dict[str, list[GivenFile]] = defaultdict(list)
    for file in variant.files_of("skills"):
        by_skill[file.name.partition("/")[0]].append(file)
    mcp = [*variant.files_of("mcp"), *variant.files_of("mcp_program")]
    own = {
        "instructions": "none" if variant.no_instructions else "".join(instructions),
        "skills": " ".join(f"{name}@{_short_hash(files)}" for name, files in by_skill.items()),
        "mcp": f"{' '.join(variant.mcp_servers)}@{_short_hash(mcp)}" if mcp else "",
        "files": " ".join(f"{f.name}@{_short_hash([f])}" for f in variant.files_of("files")),
        "effort": variant.effort,
        "prompt_suffix": variant.prompt_suffix,
    }
    return {key: value for key, value in own.items() if value} | found


def _short_hash(files: Sequence[GivenFile]) -> str:
    return fingerprint([file.model_dump() for file in files]).partition(":")[2][:6]


def _namesakes(subjects: Iterable[Subject]) -> list[list[Subject]]:
    by_name = defaultdict(list)
    for subject in sorted(subjects, key=lambda subject: subject.order):
        by_name[subject.name].append(subject)
    return [namesakes for namesakes in by_name.values() if len(namesakes) > 1]


def _settings(subject: Subject, results: Sequence[Trial]) -> dict[str, str]:
    """Returns what the trials record of a subject's setup, the most telling first."""
    efforts = sorted({result.effort for result in results if result.effort})
    found: dict[str, object] = {"effort": "/".join(efforts), "origin": subject.origin}
    # Of trials that pool, only the later ones may have the hashes of named files.
    setups = [result.configuration for result in results if result.configuration]
    setup = max(setups, key=lambda each: len(each.named_files), default=None)
    if setup and subject.imported:
        found |= dict(argument.partition("=")[::2] for argument in setup.args)
    elif setup:
        found |= variant_settings(setup) | {
            "args": " ".join(setup.args),
            "command": setup.command,
            "timeout": setup.timeout,
            "requested model": setup.model,
            "agent_network": setup.agent_network,
            "allow_hosts": " ".join(setup.allow_hosts),
            "own sandbox": "on" if setup.own_sandbox else "off",
            "adapter": setup.adapter,
            "adapter revision": str(setup.revision),
        }
    return {key: str(value) for key, value in found.items() if value}


def _provenance(subject: Subject, results: Sequence[Trial]) -> dict[str, str]:
    """Returns what an import calls the subject, for when its settings do not tell it apart."""
    if subject.configuration and not _HASH.fullmatch(subject.configuration):
        return {"configuration": subject.configuration}
    sources = sorted({result.imported.name for result in results if result.imported})
    return {"source": listed(sources, 2)} if sources else {}


def _labels(settings: Sequence[Mapping[str, str]]) -> list[str]:
    """Writes, for each namesake, the few settings that best tell it from the others."""
    columns = [
        [f"{_cut(key, _LONGEST_VALUE)}={value}" for value in _brief([s[key] for s in settings])]
        for key in settings[0]
    ]
    chosen: list[list[str]] = []

    def kinds_with(*more: list[str]) -> int:
        return len(set(zip(*chosen, *more, strict=True)))

    while columns and len(chosen) < _MOST_IN_A_NAME:
        best = max(columns, key=kinds_with)
        if kinds_with(best) == kinds_with():
            break
        chosen.append(best)
    return [", ".join(column[at] for column in chosen) for at in range(len(settings))]


def _brief(values: Sequence[str]) -> list[str]:
    """Shortens long values to where they begin to differ."""
    words = [value.split() for value in values]
    if max(map(len, values)) > _LONGEST_VALUE:
        columns = zip(*(own for own in words if own != [_UNSET]), strict=False)
        start = len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
        # One shared word stays, since it may be the flag that the next belongs to.
        if start > 1 and len({*values} - {_UNSET}) > 1:
            words = [["…", *own[start - 1 :]] if len(own) > 1 else own for own in words]
    return [_cut(" ".join(own), _LONGEST_VALUE) for own in words]


def _cut(text: str, most: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= most else f"{line[: most - 1]}…"
