import pytest

from tests.runner.harnesses.machine import ADAPTERS
from tests.runner.harnesses.reading import buckets, captured, events_of, of_type, read, stream_of

STREAMING = [name for name in ADAPTERS if name != "mini-swe-agent"]
ENDINGS = {
    "auth-failure": "login_failed",
    "rate-limit": "rate_limited",
    "server-error": "provider_error",
    "cut": "provider_error",
}
GEMINI_EXIT_CODES = {"auth-failure": 145, "rate-limit": 173, "server-error": 244}


@pytest.mark.parametrize(
    ("name", "usage", "model"),
    [
        # Each reply was 1000 prompt tokens (400 read from a cache, and 100 written to it where
        # the API says so) and 50 of output (20 of them reasoning). Claude Code took five replies.
        ("codex", (2000, 1600, 400, 200), None),
        ("claude-code", (2500, 2000, 500, 250), "claude-opus-5-6"),
        ("gemini", (2400, 1600, None, 200), "gemini-2.5-pro"),
        ("opencode", (2400, 1600, 0, 200), None),
        ("mini-swe-agent", (2400, 1600, None, 200), "gpt-4o"),
    ],
)
def test_a_success_reads_alike_for_all(name, usage, model):
    reading = read(name, captured(name, "success"))
    assert (reading.ending, reading.error, reading.model) == ("finished", None, model)
    assert buckets(reading.usage) == usage
    first, second = (e for e in of_type(reading, "command") if e.text.startswith("python3 -B -c"))
    assert first.output.startswith("Traceback")
    assert second.output.strip() == "ok"
    assert (first.exit_code, second.exit_code) == ((None, None) if name == "gemini" else (1, 0))
    assert of_type(reading, "message")[-1].text == "Fixed add() in calc.py."
    edited = [event.text.rpartition("/")[2] for event in of_type(reading, "edit")]
    assert edited == ([] if name == "mini-swe-agent" else ["calc.py"])
    assert not of_type(reading, "other")


@pytest.mark.parametrize("name", ADAPTERS)
def test_cost_is_the_clis_own_or_unknown_but_never_zero(name):
    usage = read(name, captured(name, "success")).usage
    expected = (pytest.approx(0.0179), "reported") if name == "claude-code" else (None, None)
    assert (usage.cost_usd, usage.cost_source) == expected


@pytest.mark.parametrize("case", ENDINGS)
@pytest.mark.parametrize("name", ADAPTERS)
def test_a_providers_failure_is_not_the_agents(name, case):
    exit_code = GEMINI_EXIT_CODES.get(case, 1) if name == "gemini" else 1
    reading = read(name, captured(name, case), exit_code)
    assert reading.ending == ENDINGS[case]
    assert reading.error == of_type(reading, "error")[-1].text


@pytest.mark.parametrize(
    ("name", "case", "exit_code", "ending", "resets_at"),
    [
        ("codex", "usage-limit", 1, "usage_limit", "11:54 AM"),
        ("codex", "quota", 1, "usage_limit", None),
        ("codex", "unreachable", None, "provider_error", None),
        ("codex", "cut-recovered", 0, "finished", None),
        ("codex", "unknown-model", 0, "finished", None),
        ("claude-code", "usage-limit", 1, "usage_limit", "2026-12-25 11:54 UTC"),
        ("claude-code", "cut-recovered", 0, "finished", None),
        ("claude-code", "max-turns", 1, "finished", None),
    ],
)
def test_other_endings(name, case, exit_code, ending, resets_at):
    reading = read(name, captured(name, case), exit_code)
    assert (reading.ending, reading.resets_at) == (ending, resets_at)


def test_a_command_that_never_ended_is_in_the_transcript():
    (command,) = of_type(read("codex", captured("codex", "unfinished-command")), "command")
    assert command.exit_code is None


def test_claude_code_stopped_early_counts_each_message_once():
    reading = read("claude-code", stream_of(events_of("claude-code", "success")[:-1]), None)
    assert buckets(reading.usage) == (2500, 2000, 500, None)
    assert reading.usage.cost_usd is None


def test_time_spent_retrying_is_the_providers():
    retries = events_of("claude-code", "server-error")[:-2]
    assert read("claude-code", stream_of(retries), None).ending == "provider_error"


def test_claude_code_says_what_it_loaded():
    loaded = read("claude-code", captured("claude-code", "success")).loaded
    assert loaded["plugins"] == ["cc-plugin-agents-md"]
    assert "Explore" in loaded["agents"]


def test_claude_codes_commands_have_their_exit_codes():
    commands = of_type(read("claude-code", captured("claude-code", "tool-results")), "command")
    assert (commands[1].exit_code, commands[1].output) == (3, "o\ne")


def test_geminis_message_is_joined_and_auto_resolves_to_a_model():
    init, *rest, last, result = events_of("gemini", "success")
    pieces = [last | {"content": "Fix"}, last | {"content": "ed."}]
    result["stats"]["models"] = {"router": {"total_tokens": 9}, **result["stats"]["models"]}
    reading = read("gemini", stream_of([init | {"model": "auto"}, *rest, *pieces, result]))
    assert (reading.events[-1].text, reading.model) == ("Fixed.", "gemini-2.5-pro")


@pytest.mark.parametrize("name", STREAMING)
def test_unknown_events_and_stray_lines_are_kept(name):
    first, *rest = captured(name, "success").splitlines(keepends=True)
    odd = ["npm warn old\n", first, '{"type": "novelty", "size": 1}\n', *rest, '{"type": "cut o']
    reading, plain = read(name, "".join(odd)), read(name, captured(name, "success"))
    assert [(event.name, event.text) for event in of_type(reading, "other")] == [
        (None, "npm warn old"),
        ("novelty", '{"type": "novelty", "size": 1}'),
        (None, '{"type": "cut o'),
    ]
    assert [event for event in reading.events if event.type != "other"] == plain.events
    assert (reading.usage, reading.ending) == (plain.usage, "finished")


def test_a_trajectory_cut_short_is_kept_and_graded():
    cut = captured("mini-swe-agent", "success")[:3000]
    reading = read("mini-swe-agent", cut, 1)
    assert (reading.ending, [event.text for event in reading.events]) == ("finished", [cut])


@pytest.mark.parametrize("name", ADAPTERS)
def test_a_bom_and_crlf_change_nothing(name):
    stream = captured(name, "success")
    assert read(name, "\ufeff" + stream.replace("\n", "\r\n")) == read(name, stream)


@pytest.mark.parametrize("name", ADAPTERS)
def test_a_cli_that_never_started_is_a_launch_failure_in_its_own_words(name):
    reading = read(name, "", 2, "error: unknown option '--new'\n")
    assert (reading.ending, reading.error) == ("launch_failed", "error: unknown option '--new'")


def test_gemini_without_a_login():
    assert read("gemini", "", 41, "Please set an Auth method").ending == "login_failed"


def test_a_very_long_transcript_keeps_both_ends_and_says_so():
    items = ({"id": str(n), "type": "agent_message", "text": str(n)} for n in range(20_005))
    stream = stream_of({"type": "item.completed", "item": item} for item in items)
    texts = [event.text for event in read("codex", stream).events]
    assert (texts[0], texts[10_000], texts[-1]) == ("0", "[… 5 events cut …]", "20004")
