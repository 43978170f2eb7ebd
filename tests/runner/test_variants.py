"""What a harness's settings give its agent, seen through a shell command."""

import json

from runner.configuration import ConfiguredHarness
from runner.records.lab import Lab
from tests.runner.helpers import play, run, said
from tests.runner.sequences.labs import add_team, prompts
from tests.support import FIX, write_files

LOOK = "cat AGENTS.md docs/NOTES.md {prompt_file}; git status --short; git stash -qu; cat AGENTS.md"


def test_a_variant_reaches_the_agent_and_no_diff_and_an_edit_makes_a_new_configuration(lab):
    lab.add_task(source={"AGENTS.md": "Theirs.\n"})
    write_files(lab.root, {"variants/a.md": "Ours.\n", "variants/notes.md": "A note.\n"})
    lab.add_harness(
        command=f"{LOOK}; echo more >> AGENTS.md; git add -Af; {FIX}",
        instructions="variants/a.md",
        files={"docs/NOTES.md": "variants/notes.md"},
        prompt_suffix="Be brief.",
    )
    run(lab, "--trials", "1")
    (lab.root / "variants/a.md").rename(lab.root / "variants/b.md")
    settings = lab.root / "evallab.yaml"
    settings.write_text(settings.read_text().replace("a.md", "b.md"))
    run(lab, "--trials", "1")
    (first,) = lab.results()
    assert said(first).startswith("Ours.\nA note.\n")
    assert said(first).strip().endswith("\n\nBe brief.\nOurs.")
    assert (first["outcome"], first["changed_files"]) == ("passed", ["calc.py"])

    write_files(lab.root, {"variants/b.md": "Edited.\n"})
    run(lab, "--trials", "1")
    assert len({result["fingerprints"]["configuration"] for result in lab.results()}) == 2
    kept = sorted(path.read_text() for path in (lab.root / "runs/_variants").iterdir())
    assert kept == ["A note.\n", "Edited.\n", "Ours.\n"]
    assert "variants/" not in json.dumps(first["configuration"])
    assert "agent (instructions=" in lab.evallab("summary").stdout

    lab.evallab("cards")
    (kept_file, *_) = (lab.root / "runs/_variants").iterdir()
    kept_file.write_text(f"ghp_{'a1' * 18}")
    printed = lab.evallab("audit", status=1).stderr
    assert "does not match its hash" in printed
    assert "looks like a secret" in printed


def test_a_named_file_is_hashed_and_trials_from_before_that_keep_counting(lab):
    lab.add_task()
    script = lab.root / "agent.sh"
    # What is writable is not hashed, so this trial is stored as the first release stored it.
    script.write_text(f"{FIX}\n")
    lab.add_harness(command=f"sh '{script}'", writable=["agent.sh"])
    run(lab, "--trials", 1)
    assert "named_files" not in lab.results()[0]["configuration"]
    lab.add_harness(command=f"sh '{script}'")
    assert "Nothing to run" in run(lab, "--trials", 1).stdout

    lab.env["EVALLAB_SANDBOX"] = "none"
    script.write_text(f'{FIX}; echo "# edited" >> "$0"\n')
    assert "is not as it was" in run(lab, "--trials", 2, status=3).stderr
    earlier, spoilt = lab.results()
    assert (spoilt["outcome"], spoilt["ending"]) == ("error", "file_changed")
    assert earlier["fingerprints"]["configuration"] != spoilt["fingerprints"]["configuration"]


def test_an_edit_in_the_middle_of_a_batch_reaches_no_trial(lab):
    lab.add_task()
    lab.env["EVALLAB_SANDBOX"] = "none"
    write_files(lab.root, {"a.md": "First.\n"})
    lab.add_harness(command=f"cat AGENTS.md; echo Later. > '{lab.root}/a.md'", instructions="a.md")
    run(lab, "--trials", 2)
    assert [said(result) for result in lab.results()] == ["First.\n", "First.\n"]


def test_teammates_leave_a_variant_alone(lab):
    later = {"AGENTS.md": "Newer.\n", "news": "1"}
    add_team(lab, later, source={"AGENTS.md": "Theirs.\n"})
    write_files(lab.root, {"a.md": "Ours.\n"})
    work = f"git pull -q && {FIX} && touch CHANGES && git add -A && git commit -qm x; cat AGENTS.md"
    lab.add_harness(command=work, instructions="a.md", prompt_suffix="Be brief.")
    run(lab, "--sequence", "--max-trials", 1, task="course")
    (step,) = lab.results("step")
    assert said(step).endswith("Ours.\n")
    assert (step["outcome"], step["changed_files"]) == ("passed", ["CHANGES", "calc.py"])
    assert "Be brief." in prompts(step)[0]


def test_what_a_harness_cannot_take_is_refused_with_the_reason(lab):
    play(lab, {}, instructions="a.md")
    write_files(lab.root, {"a.md": "", "s/SKILL.md": "No front matter.", "mcp.json": "{"})
    write_files(lab.root, {"typo.json": '{"mcpServers": {"a": {"comand": "x"}}}'})
    refusals = {
        "the adapter play does not say which file": None,
        "a command has no way to load skills": {"command": "true", "skills": "s"},
        "mini-swe-agent has no way to be given MCP": {"use": "mini-swe-agent", "mcp": "mcp.json"},
        "Gemini 3 or later": {"use": "gemini", "model": "gemini-2.5-pro", "effort": "low"},
        'no level "hgih". Did you mean "high"?': {"use": "codex", "effort": "hgih"},
        'aa.md is not a file. Did you mean "a.md"?': {"use": "codex", "instructions": "aa.md"},
        "s/SKILL.md:1: must open with YAML": {"use": "codex", "skills": ["s"]},
        "mcp.json:1: is not JSON": {"use": "codex", "mcp": "mcp.json"},
        '"comand". Did you mean "command"?': {"use": "codex", "mcp": "typo.json"},
        '".git/config" cannot be the name': {"use": "codex", "files": {".git/config": "a.md"}},
    }
    for number, settings in enumerate(filter(None, refusals.values())):
        lab.add_harness(f"h{number}", **settings)
    printed = lab.evallab("validate", status=1).stderr
    assert [refusal for refusal in refusals if refusal not in printed] == []


def test_an_mcp_file_is_known_by_its_settings_and_not_by_its_secrets(lab):
    def read(secret, mode="fast"):
        local = {
            "command": "serve",
            "args": ["--api-key", secret, f"--token={secret}", "-e", f"X={secret}", "--all"],
            "env": {"ODD": secret, "MODE": mode, "DB_HOST": f"postgres://ann:{secret}@db/x"},
        }
        remote = {"url": f"https://example.com/mcp?k={secret}", "headers": {"X-Id": secret}}
        write_files(lab.root, {"mcp.json": json.dumps({"mcpServers": {"a": local, "b": remote}})})
        harness = ConfiguredHarness.named(Lab(lab.root), "agent")
        assert harness.settings.allow_hosts == ["example.com:443"]
        assert secret.encode() not in b"".join(harness.variant.contents.values())
        return harness.configuration(None)

    lab.add_harness(use="codex", mcp="mcp.json")
    assert read("hunter2") == read("swordfish") != read("hunter2", mode="slow")


def test_a_secret_in_a_file_that_args_name_is_neither_kept_nor_hashed(lab):
    def read(secret, program="serve"):
        servers = {"mcpServers": {"a": {"command": program, "env": {"ODD": secret}}}}
        write_files(lab.root, {"servers.json": json.dumps(servers), "login.txt": secret})
        harness = ConfiguredHarness.named(Lab(lab.root), "agent")
        assert not harness.variant.contents
        return harness.configuration(None)

    args = [f"--mcp-config={lab.root}/servers.json", "--key-file", f"{lab.root}/login.txt"]
    lab.add_harness(use="claude-code", args=args)
    assert read("hunter2") == read("swordfish") != read("hunter2", program="other")
