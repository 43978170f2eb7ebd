"""Imports Inspect AI logs. A sample is a task, and each of its epochs a trial."""

import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from runner.harnesses.reading import JsonValue
from runner.importers.discovery import FoundFile, Importer
from runner.importers.source import (
    MAX_FILE_BYTES,
    MIB,
    ImportOptions,
    ImportSource,
    IncomingEvidence,
    IncomingTrial,
    StatedFigure,
    decode_text,
    number_in,
    parse_json,
    read_json,
    settings_in,
    time_in,
    version_in,
)
from runner.importers.transcripts import read_chat
from runner.records.errors import BadInput, bad_file, did_you_mean
from runner.records.text import shorten
from runner.records.trial import Usage, sum_known, sum_usage, with_reported_cost

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

_MAX_MEMBERS = 1_000_000
_MAX_UNPACKED_BYTES = 64 * 1024 * MIB
_MAX_EXPANSION = 500
"""Applies above `_FREELY_UNPACKED`. Real logs expand about 10 to 100 times."""
_FREELY_UNPACKED = 64 * MIB
_MAX_ATTACHED_CHARACTERS = 16 * MIB
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD)
_DAMAGE = (zipfile.BadZipFile, zlib.error, ZstdError, OSError, EOFError, RuntimeError, ValueError)
_REFERENCE = "attachment://"
_LETTERS = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_LIMITS = ("message_limit", "token_limit", "time_limit", "working_limit")
_SampleReader = Callable[[], JsonValue]


def _read_log(file: FoundFile, options: ImportOptions) -> ImportSource:
    path = file.path
    header, samples = _open_log(path)
    if not header["eval"]["task"].text:
        raise bad_file(path, "is no Inspect log: it names no task.")
    if not samples:
        raise bad_file(path, "holds no samples, so it has no verdict for any trial.")
    source = ImportSource(path, "inspect", path.name)
    log = _LogHeader(header, options.score, path)
    for sample in samples:
        try:
            content = sample()
        except BadInput as error:
            source.problems += error.problems
        else:
            source.trials.append(log.trial(content, sample))
    source.stated = list(log.stated(len(source.trials)))
    if header["status"].text != "success":
        source.notes.append(f'Its status is "{header["status"].text or "started"}".')
    if len(log.scorers) > 1 and not options.score:
        names = ", ".join(log.scorers)
        source.notes.append(f"The first of its scorers decides ({names}). Choose with --score.")
    return source


def _open_log(path: Path) -> tuple[JsonValue, list[_SampleReader]]:
    """Returns the header of a JSON or ZIP log, and a way to read each sample when needed."""
    if path.suffix.lower() != ".eval":
        log = read_json(path)
        return log, [partial(JsonValue, sample.value) for sample in log["samples"]]
    try:
        # Closed when the last of its samples is dropped.
        archive = zipfile.ZipFile(path)
    except _DAMAGE as error:
        raise bad_file(path, f"is not a whole Inspect log ({error}).") from None
    _check_size(archive, path)
    # A sample that was scored again is in the archive twice. Its name finds the later one.
    names = dict.fromkeys(archive.namelist())
    # A run that never ended has no header yet.
    header = next((name for name in ("header.json", "_journal/start.json") if name in names), None)
    if header is None:
        raise bad_file(path, "is no Inspect log: it has no header.json.")
    samples = [name for name in names if name.startswith("samples/") and name.endswith(".json")]
    return _read_member(archive, path, header), [
        partial(_read_member, archive, path, n) for n in samples
    ]


def _check_size(archive: zipfile.ZipFile, path: Path) -> None:
    members = archive.infolist()
    if len(members) > _MAX_MEMBERS:
        raise bad_file(path, f"has more than the limit of {_MAX_MEMBERS:,} members.")
    for member in members:
        if member.file_size > MAX_FILE_BYTES:
            limit = f"{MAX_FILE_BYTES // MIB} MiB"
            raise bad_file(path, f"{member.filename} unpacks to more than the limit of {limit}.")
        if member.compress_type not in _METHODS:
            raise bad_file(path, f"{member.filename} is packed in a way that Inspect never uses.")
    allowed = min(_MAX_UNPACKED_BYTES, max(_FREELY_UNPACKED, _MAX_EXPANSION * path.stat().st_size))
    if sum(member.file_size for member in members) > allowed:
        limit = f"{allowed // MIB:,} MiB for an archive of its size"
        raise bad_file(path, f"unpacks to more than the limit of {limit}.")


def _read_member(archive: zipfile.ZipFile, path: Path, name: str) -> JsonValue:
    place = f"{path}/{name}"
    try:
        with archive.open(name) as member:
            # With no size, `read` unpacks all that there is, whatever the archive declared.
            content = member.read(archive.getinfo(name).file_size + 1)
    except _DAMAGE as error:
        raise bad_file(place, f"is damaged ({error}).") from None
    return parse_json(decode_text(content, place), place)


class _LogHeader:
    """What a log's header says, by which each of its samples becomes a trial."""

    def __init__(self, header: JsonValue, wanted: str | None, path: Path) -> None:
        self.header, self.about, self.wanted, self.path = header, header["eval"], wanted, path
        named = [score["scorer"].text for score in header["results"]["scores"]]
        self.scorers = dict.fromkeys(filter(None, named))
        steps = list(header["plan"]["steps"])
        solver = self.about["solver"].text or (steps[-1]["solver"].text if steps else "")
        self.harness = f"inspect-{solver.partition('(')[0].rpartition('/')[2]}".rstrip("-")
        self.settings = settings_in(self.about["task_args"], "task.")
        self.settings |= settings_in(self.about["solver_args"], "solver.")
        self.settings |= settings_in(self.about["model_generate_config"])
        for running in ("max_connections", "max_retries", "timeout"):
            self.settings.pop(running, None)
        config = self.about["config"]
        self.settings |= {name: config[name].shown for name in _LIMITS if config[name]}

    def trial(self, sample: JsonValue, read_again: _SampleReader) -> IncomingTrial:
        about, error = self.about, sample["error"]["message"].text
        name, epoch = sample["id"].shown, sample["epoch"].shown or "1"
        if not name:
            raise bad_file(self.path, "has a sample with no id.")
        task, limit = about["task"].text.rpartition("/")[2], sample["limit"]["type"].text
        scorer, score = self._score(sample["scores"])
        # A retried log repeats the samples that had finished, under the same task id.
        run = about["task_id"].text or about["created"].text
        errors = [shorten(error, 20_000), f"Stopped at its {limit} limit." if limit else ""]
        if score is None and not error:
            errors.append("The sample has no score.")
        return IncomingTrial(
            keys=(sample["uuid"].text or f"{run}/{about['model'].text}/{name}/{epoch}/{error}",),
            task=f"{task}-{name}",
            trial=f"epoch {epoch}",
            suite=task,
            harness=self.harness,
            model=about["model"].text or None,
            score=score,
            check=scorer,
            ending="timed_out" if limit in ("time", "working") else "finished",
            reason="operator" if score is None and error.startswith("CancelledError") else None,
            errors=tuple(filter(None, errors)),
            started_at=time_in(sample["started_at"]) or time_in(about["created"]),
            duration_s=sample["total_time"].amount,
            usage=_usage(sample["model_usage"]),
            harness_version=version_in(about["packages"]["inspect_ai"]),
            settings=self.settings,
            tests_tasks=about["model"].text.startswith("mockllm/"),
            evidence=partial(_evidence, read_again, scorer),
        )

    def _score(self, node: JsonValue) -> tuple[str, float | None]:
        values = {}
        for scorer, score in node.fields().items():
            self.scorers.setdefault(scorer)
            values[scorer] = score["value"]
            values |= {f"{scorer}.{key}": v for key, v in score["value"].fields().items()}
        name = self.wanted or next(iter(self.scorers), "score")
        value = values.get(name, JsonValue())
        if values and self.wanted and name not in values and name not in self.scorers:
            raise bad_file(self.path, f'has no scorer "{name}". {did_you_mean(name, values)}')
        grade = _as_number(value)
        if grade is None and isinstance(value.value, str | dict | list):
            offer = [key for key in values if key != name]
            fix = f" Choose with --score: {', '.join(offer)}." if offer else ""
            raise bad_file(self.path, f'"{name}" gave {value.shown[:80]}, which is no grade.{fix}')
        return name, grade

    def stated(self, present: int) -> Iterator[StatedFigure]:
        results = self.header["results"]
        if (total := results["total_samples"].count) is not None:
            gap = (total - present, f"{total - present:,} planned are not in the log")
            yield StatedFigure("samples", "trials", total, gap=gap if total > present else None)
        chosen = self.wanted or next(iter(self.scorers), "")
        for score in results["scores"]:
            names = (score["name"].text, f"{score['scorer'].text}.{score['name'].text}")
            if chosen in names and score["reducer"].text in ("", "mean"):
                for metric in ("accuracy", "mean"):
                    if (value := number_in(score["metrics"][metric]["value"])) is not None:
                        yield StatedFigure(metric, "mean", value)


def _as_number(value: JsonValue) -> float | None:
    text = value.text
    try:
        return number_in(JsonValue(float(text)) if text else value)
    except ValueError:
        return _LETTERS.get(text, _WORDS.get(text.lower()))


def _usage(by_model: JsonValue) -> Usage:
    models = by_model.fields().values()
    costs = [counts["total_cost"].amount for counts in models]
    cost = None if None in costs else sum(filter(None, costs))
    return with_reported_cost(sum_usage(map(_model_usage, models)), cost)


def _model_usage(counts: JsonValue) -> Usage:
    fresh, output = counts["input_tokens"].count, counts["output_tokens"].count
    read = counts["input_tokens_cache_read"].count
    written = counts["input_tokens_cache_write"].count
    beyond = (counts["total_tokens"].count or 0) - (sum_known(fresh, read, written, output) or 0)
    # Only the total shows whether a provider counts reasoning apart from the output, and whether
    # an older log counts cached tokens within the input.
    reasoning = counts["reasoning_tokens"].count or 0
    if reasoning and beyond in (reasoning, reasoning - (read or 0)):
        output, beyond = (output or 0) + reasoning, beyond - reasoning
    if fresh and read and beyond == -read:
        fresh = max(0, fresh - read)
    return Usage(input=fresh, cache_read=read, cache_write=written, output=output)


def _evidence(read: _SampleReader, scorer: str) -> IncomingEvidence:
    sample = read()
    attachments = _Attachments(sample["attachments"])
    score = sample["scores"][scorer] or sample["scores"][scorer.rpartition(".")[0]]
    explanation = JsonValue(attachments.put_into(score["explanation"].value))
    messages = JsonValue(attachments.put_into(sample["messages"].value))
    return IncomingEvidence(read_chat(messages), log=explanation.text)


class _Attachments:
    """Long texts, stored once. Many references to one could make a small log huge."""

    def __init__(self, texts: JsonValue) -> None:
        self._texts = {key: text.text for key, text in texts.fields().items()}
        self._room = _MAX_ATTACHED_CHARACTERS

    def put_into(self, value: object) -> object:
        if isinstance(value, dict):
            return {key: self.put_into(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.put_into(item) for item in value]
        if not isinstance(value, str) or not value.startswith(_REFERENCE):
            return value
        text = self._texts.get(value.removeprefix(_REFERENCE), value)
        if len(text) > self._room:
            return f"[… {len(text):,} characters cut …]"
        self._room -= len(text)
        return text


IMPORTER = Importer(
    recognises=lambda file: file.suffix == ".eval" or file.has_keys("eval", "created", "dataset"),
    read=_read_log,
    description="an Inspect AI log",
    suffixes=(".json", ".eval"),
    asked_first=True,
)
