import struct
import tracemalloc

import pytest

from tests.runner.importers.foreign import (
    buckets,
    by_task,
    counts,
    imported,
    inspect_log,
    inspect_sample,
    problems,
    transcript,
    zipfile,
)

MIB = 1024 * 1024


@pytest.mark.parametrize(
    ("name", "method"),
    [("a.json", None), ("a.eval", zipfile.ZIP_DEFLATED), ("a.eval", zipfile.ZIP_ZSTANDARD)],
)
def test_epochs_are_trials(lab, inbox, name, method):
    values = ["C", "I", "P", True, 0, "1.0", None]
    samples = [inspect_sample(7, value, epoch) for epoch, value in enumerate(values, 1)]
    samples.append(inspect_sample(8, None, error={"message": "RuntimeError('no sandbox')"}))
    assert counts(imported(lab, inspect_log(inbox / name, samples, method))) == (3, 3, 2)
    broken = by_task(lab)["quiz-8"]
    assert broken["errors"] == ["RuntimeError('no sandbox')"]
    assert (broken["harness"], broken["model"]) == ("inspect-react", "lab/m")


def test_a_converted_or_retried_log_adds_only_what_is_new(lab, inbox):
    first = [inspect_sample(1), inspect_sample(2, None, error={"message": "boom"})]
    imported(lab, inspect_log(inbox / "a.eval", first))
    assert imported(lab, inspect_log(inbox / "a.json", first)).added == 0
    retried = imported(lab, inspect_log(inbox / "b.eval", [inspect_sample(1), inspect_sample(2)]))
    assert (retried.added, retried.already_here, retried.problems) == (1, 1, [])


def test_score_chooses_among_scorers_and_their_parts(lab, inbox):
    scores = {"rubric": {"value": {"style": 0, "works": 1}}, "match": {"value": "I"}}
    log = inspect_log(inbox / "a.json", [inspect_sample(1, scores=scores)])
    assert "--score: rubric.style, rubric.works, match" in problems(imported(lab, log))
    assert 'Did you mean "match"' in problems(imported(lab, log, score="macth"))
    assert counts(imported(lab, log, score="rubric.works")) == (1, 0, 0)


@pytest.mark.parametrize(
    ("fresh", "output", "total"),
    [(10, 25, 75), (10, 5, 75), (50, 25, 75)],
    ids=["disjoint", "reasoning apart", "cache within input"],
)
def test_tokens_mean_the_same_for_every_provider(lab, inbox, fresh, output, total):
    used = {"input_tokens": fresh, "output_tokens": output, "total_tokens": total}
    used |= {"input_tokens_cache_read": 40, "reasoning_tokens": 20}
    imported(lab, inspect_log(inbox / "a.json", [inspect_sample(1, model_usage={"m": used})]))
    assert buckets(lab.results()[0]) == [10, 40, None, 25]


def test_attachments_and_tool_calls_reach_the_transcript(lab, inbox):
    call = {"id": "c", "function": "bash", "arguments": {"cmd": "ls"}}
    thought = [{"type": "reasoning", "reasoning": "Hm."}]
    messages = [
        {"role": "assistant", "content": thought, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "attachment://f0"},
    ]
    sample = inspect_sample(1, messages=messages, attachments={"f0": "a.py"})
    imported(lab, inspect_log(inbox / "a.eval", [sample]))
    assert transcript(lab.results()[0]) == [
        {"type": "reasoning", "text": "Hm."},
        {"type": "command", "text": "ls", "output": "a.py"},
    ]


def test_one_attachment_cannot_be_repeated_without_end(lab, inbox):
    messages = [{"role": "user", "content": "attachment://f0"}] * 1000
    sample = inspect_sample(1, messages=messages, attachments={"f0": "x" * MIB})
    imported(lab, inspect_log(inbox / "a.json", [sample]))
    assert transcript(lab.results()[0])[-1]["text"] == "[… 1,048,576 characters cut …]"


def bomb(path, megabytes):
    inspect_log(path, [])
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_ZSTANDARD) as archive,
        archive.open("samples/1_epoch_1.json", "w") as member,
    ):
        for _ in range(megabytes):
            member.write(b" " * MIB)
    return path


@pytest.mark.parametrize(("megabytes", "limit"), [(257, "256 MiB"), (100, "64 MiB for an")])
def test_a_bomb_is_refused(lab, inbox, megabytes, limit):
    assert f"limit of {limit}" in problems(imported(lab, bomb(inbox / "a.eval", megabytes)))


def test_a_bomb_that_declares_a_small_size_is_never_unpacked(lab, inbox):
    path = bomb(inbox / "a.eval", 100)
    path.write_bytes(path.read_bytes().replace(struct.pack("<I", 100 * MIB), struct.pack("<I", 99)))
    tracemalloc.start()
    try:
        report = imported(lab, path)
        assert tracemalloc.get_traced_memory()[1] < 20 * MIB
    finally:
        tracemalloc.stop()
    assert "is damaged" in problems(report)


def test_a_log_that_was_cut_short_is_named(lab, inbox):
    path = inspect_log(inbox / "a.eval", [inspect_sample(1)])
    path.write_bytes(path.read_bytes()[:-30])
    assert "a.eval: is not a whole Inspect log" in problems(imported(lab, path))
