"""Finds harnesses by name: an installed adapter, imported only when wanted, or a shell command."""

import hashlib
import os
import re
import secrets
import shlex
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from typing import BinaryIO, get_args

from runner.harnesses.protocol import Harness, Job, Launch, Login, Output, Reading
from runner.harnesses.reading import JsonValue
from runner.records.errors import BadInput, CannotRun, Problem, did_you_mean
from runner.records.lab import SETTINGS_FILE, HarnessSettings, Settings
from runner.records.redaction import Redactor
from runner.records.text import clean, counted, indented_tail, shorten
from runner.records.transcript import Event, OpenEvent, TranscriptBuilder
from runner.records.trial import TOKEN_FIELDS, Usage

MANUAL = "manual"
NOT_WRITTEN = "Nothing was written to"
"""Opens the warning about a file that a command is free to leave out."""
_COMMAND = "command"
_NOT_STARTED = (126, 127)  # A shell's exit statuses for a program that it cannot run or find.
USAGE_VARIABLE, _TRANSCRIPT_VARIABLE = "EVALLAB_USAGE", "EVALLAB_TRANSCRIPT"
_FILES = {USAGE_VARIABLE: "evallab-usage.json", _TRANSCRIPT_VARIABLE: "evallab-transcript.jsonl"}
_MOST_USAGE_BYTES = 64 * 1024
_MOST_TRANSCRIPT_BYTES = 16 * 1024 * 1024
_MOST_BAD_LINES = 1_000
_LONGEST_NAME = 200
_LONGEST_VERSION = 80
_PLAIN_FIELD = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,29}")
_EVENT_TYPES = get_args(Event.model_fields["type"].annotation)


def harness_settings(settings: Settings, name: str) -> HarnessSettings:
    """Returns the settings that `evallab.yaml` gives a harness, or else its adapter's defaults."""
    built_in = [*adapter_names(), MANUAL]
    if name in settings.harnesses:
        found = settings.harnesses[name]
        if found.use not in [*built_in, _COMMAND]:
            hint = did_you_mean(found.use, [*built_in, _COMMAND])
            message = f'harness "{name}" uses unknown "{found.use}".'
            raise BadInput(problems=[Problem(SETTINGS_FILE, message, fix=hint)])
        network = found.agent_network or settings.agent_network
        return found.model_copy(update={"agent_network": network})
    if name == _COMMAND:
        raise BadInput(
            "Name your command in evallab.yaml, then use that name:\n"
            '  harnesses:\n    my-agent: {use: command, command: "my-agent {prompt_file}"}'
        )
    if name not in built_in:
        hint = did_you_mean(name, [*settings.harnesses, *built_in])
        raise BadInput(f'No harness is named "{name}". {hint}')
    return HarnessSettings(use=name, agent_network=settings.agent_network)


def adapter_names() -> list[str]:
    """Returns the names of the installed adapters, ours and any plugin's."""
    return sorted(_installed().names)


@cache
def load_adapter(name: str) -> Harness:
    """Imports an installed adapter, and returns its one instance."""
    try:
        adapter: Harness = _installed()[name].load()()
    except Exception as error:  # Someone else's code.
        raise CannotRun(f'The adapter "{name}" cannot be loaded: {error!r}') from error
    return adapter


@cache
def _installed() -> EntryPoints:
    return entry_points(group="evallab.harnesses")


class ShellCommand:
    """The adapter for any agent that a shell command can start."""

    program = "sh"
    install = "install a POSIX shell"
    memory_files: Sequence[str] = ("*",)

    def __init__(self, command: str, version_command: str | None = None) -> None:
        self._command, self._version_command = command, version_command

    def launch(self, job: Job) -> Launch:
        line = self._command.replace("{prompt_file}", shlex.quote(str(job.prompt_file)))
        environment = {"EVALLAB_HOME": str(job.home)}
        for variable, name in _FILES.items():
            path = job.prompt_file.with_name(name)
            # An earlier turn's must not be read again. Whatever it has become, it can be renamed.
            with suppress(FileNotFoundError):
                path.rename(path.with_suffix(f".{secrets.token_hex(4)}"))
            environment[variable] = str(path)
        if job.model:
            environment["EVALLAB_MODEL"] = job.model
        return Launch([job.executable, "-c", line, "sh", *job.args], environment)

    def read(self, output: Output) -> Reading:
        reading = Reading()
        for variable, read_into in (
            (USAGE_VARIABLE, _read_usage),
            (_TRANSCRIPT_VARIABLE, _read_transcript),
        ):
            try:
                with _open_written(output.tmp, _FILES[variable]) as file:
                    reading.warnings += [
                        f"${variable} {each}." for each in read_into(reading, file)
                    ]
            except FileNotFoundError:
                reading.warnings.append(f"{NOT_WRITTEN} ${variable}.")
            except OSError as error:
                reading.warnings.append(f"${variable} was not read: {error.strerror}.")
        stdout, stderr = (f.read_text("utf-8", "replace") for f in (output.events, output.stderr))
        printed = Event(type="message", text=stdout)
        # What it printed is its last message, unless the transcript has one or it never got there.
        steps = [event.type for event in reading.events if event.type != "other"]
        if steps and (steps[-1] == "message" or output.exit_code != 0):
            printed = Event(type="other", text=stdout, name="stdout")
        streams = [printed, Event(type="other", text=stderr, name="stderr")]
        reading.events += [event for event in streams if event.text.strip()]
        if output.exit_code:
            reading.error = f"exit status {output.exit_code}\n{indented_tail(stderr, 5)}".strip()
        if output.exit_code in _NOT_STARTED:
            reading.ending = "launch_failed"
        return reading

    def login(self, environment: Mapping[str, str]) -> Login:
        return Login("unknown", "the command's own")

    def private_paths(self, environment: Mapping[str, str]) -> list[Path]:
        return []

    def version(self, run: Callable[[Sequence[str]], str]) -> str | None:
        """Returns what `version_command` prints, if there is one. Raises CannotRun if it fails."""
        if not (command := self._version_command):
            return None
        # Warnings may differ from run to run, so standard error counts only if it is all there is.
        for errors_to in ("/dev/null", "&1"):
            script = f'(eval "$0") 2>{errors_to}; printf "\\n%s" $?'
            text, _, status = run(["-c", script, command]).rpartition("\n")
            if status == "0" and text.strip():
                return _version_in(text)
            if not status:
                break
        faults = {"": "did not finish in time", "0": "printed nothing"}
        fault = faults.get(status, f"failed with exit status {status}")
        message = f"{SETTINGS_FILE}: the version_command `{command}` {fault}."
        raise CannotRun(Redactor().text(f"{message}\n{indented_tail(text, 5)}".rstrip()))


def _version_in(text: str) -> str:
    """Drops a leading name, as in "my-agent 1.2". All the rest may tell one build from another."""
    words = clean(text).split()
    first = next((at for at, word in enumerate(words) if re.search(r"\d", word)), 0)
    version = " ".join(words[first:])
    if len(version) <= _LONGEST_VERSION:
        return version
    digest = hashlib.sha256(version.encode()).hexdigest()[:12]
    return f"{version[:_LONGEST_VERSION].rpartition(' ')[0]} {digest}".lstrip()


@contextmanager
def _open_written(folder: Path | None, name: str) -> Iterator[BinaryIO]:
    """Opens a file that the agent wrote, and no link or pipe that it put in its place."""
    if folder is None:
        raise FileNotFoundError
    status = (folder / name).lstat()
    if folder.is_symlink() or not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
        raise OSError(0, "it is a link, or no plain file")
    descriptor = os.open(folder / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    with os.fdopen(descriptor, "rb") as file:
        yield file


def _read_usage(reading: Reading, file: BinaryIO) -> Iterator[str]:
    """Takes each sound field into the reading, and yields the faults. None quotes a value."""
    content = file.read(_MOST_USAGE_BYTES + 1)
    if len(content) > _MOST_USAGE_BYTES:
        yield "was not read: it is larger than the limit of 64 KiB"
        return
    given = JsonValue.parse(content.decode("utf-8-sig", "replace"))
    if not isinstance(given.value, dict):
        yield "was not read: it is not one JSON object"
        return
    model, source, is_equivalent = (
        given["model"].text,
        given["cost_source"],
        given["api_equivalent"],
    )
    fields: dict[str, tuple[object, str]] = {
        **{name: (_whole(given[name]), "a whole number from 0") for name in TOKEN_FIELDS},
        "cost_usd": (given["cost_usd"].amount, "a number from 0"),
        "cost_source": (
            source.text if source.text in ("reported", "estimated") else None,
            '"reported" or "estimated"',
        ),
        "api_equivalent": (
            is_equivalent.value if isinstance(is_equivalent.value, bool) else None,
            "true or false",
        ),
        "model": (
            model if 0 < len(model) <= _LONGEST_NAME and model.isprintable() else None,
            f"a name of at most {_LONGEST_NAME} characters",
        ),
    }
    for name, (value, wanted) in fields.items():
        if value is None and given[name].value is not None:
            yield f'has a field that was left out: "{name}" must be {wanted}'
    if unknown := sorted(given.value.keys() - fields):
        plain = [f'"{name}"' for name in unknown if _PLAIN_FIELD.fullmatch(name)][:5]
        named = f" ({', '.join(plain)}{', …' if unknown[len(plain) :] else ''})" if plain else ""
        yield (
            f"has {counted(len(unknown), 'unknown field')}{named}. "
            f"The known are {', '.join(fields)}"
        )
    sound = {name: value for name, (value, _) in fields.items() if value is not None}
    sound["cost_source"] = sound.get("cost_source", "reported") if "cost_usd" in sound else None
    reading.usage, reading.model = Usage.model_validate(sound), model if "model" in sound else None


def _whole(number: JsonValue) -> int | None:
    """Returns a count, even one that is written as 1200.0."""
    amount = number.amount
    return int(amount) if amount is not None and amount == int(amount) else None


def _read_transcript(reading: Reading, file: BinaryIO) -> Iterator[str]:
    """Takes each sound line into the reading, and yields the faults. None quotes the file."""
    transcript, half = TranscriptBuilder(), _MOST_TRANSCRIPT_BYTES // 2
    # This mark keeps `explain` from finding that the agent never did a thing.
    gap = OpenEvent("other", "[… unreadable events cut …]")
    lines: list[bytes | None] = []
    if (size := os.fstat(file.fileno()).st_size) > _MOST_TRANSCRIPT_BYTES:
        yield "is larger than the limit of 16 MiB, so its middle was cut"
        lines += [*file.read(half).split(b"\n")[:-1], None]
        file.seek(size - half)
        lines += file.read(half).split(b"\n")[1:]
    else:
        lines += file.read(size).split(b"\n")
    bad: list[int] = []
    for number, line in enumerate(lines, 1):
        if line is None:
            transcript.add(gap)
        elif not line.strip():
            continue
        elif event := _event_in(line):
            if (number, event.type) != (1, "prompt"):  # The runner adds that.
                transcript.add(event)
        else:
            transcript.add(gap)
            bad.append(number)
            if len(bad) == _MOST_BAD_LINES:
                yield f"was read no further after {_MOST_BAD_LINES:,} bad lines"
                break
    if bad:
        first = f", first at line {bad[0]:,}" if None not in lines[: bad[0]] else ""
        yield (
            f'has {counted(len(bad), "bad line")}{first}. Each must be a JSON object with "text", '
            f'and a "type" out of {", ".join(_EVENT_TYPES)}'
        )
    reading.events = transcript.events()


def _event_in(line: bytes) -> OpenEvent | None:
    given = JsonValue.parse(line.decode(errors="replace").removeprefix("\ufeff"))
    kind = given["type"].text
    # Other keys are another format's, whose words would be lost without a sign.
    if kind not in _EVENT_TYPES or all(
        given[key].value is None for key in ("text", "name", "output")
    ):
        return None
    name, output = shorten(given["name"].text, _LONGEST_NAME), given["output"].shown
    code = given["exit_code"].integer
    return OpenEvent(kind, given["text"].shown, name or None, output or None, code)
