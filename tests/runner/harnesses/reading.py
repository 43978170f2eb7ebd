"""Has an adapter read a stream that no process printed just now."""

import json
import tempfile
from pathlib import Path

from runner.harnesses.protocol import Output
from tests.runner.harnesses.machine import ADAPTERS

CAPTURED = Path(__file__).with_name("captured")


def captured(name, case):
    return (CAPTURED / name / f"{case}.jsonl").read_text(encoding="utf-8")


def events_of(name, case):
    return [json.loads(line) for line in captured(name, case).splitlines()]


def stream_of(events):
    return "".join(json.dumps(event) + "\n" for event in events)


def read(name, stream, exit_code=0, stderr=""):
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        (home / "events").write_bytes(stream if isinstance(stream, bytes) else stream.encode())
        (home / "stderr").write_text(stderr, encoding="utf-8")
        return ADAPTERS[name].read(Output(home / "events", home / "stderr", exit_code, home))


def buckets(usage):
    return usage.input, usage.cache_read, usage.cache_write, usage.output


def of_type(reading, kind):
    return [event for event in reading.events if event.type == kind]
