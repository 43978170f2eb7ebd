"""What a harness's settings give its agent, seen through a shell command."""

import json

import pytest

from runner.configuration import ConfiguredHarness
from runner.delivery import check_delivery
from runner.records.errors import BadInput
from runner.records.lab import Lab
from tests.runner.helpers import play, run, said
from tests.runner.sequences.labs import add_team, prompts
from tests.support import FIX, write_files

SKILL = "---\nname: sum-up\ndescription: For sums\n---\nAdd.\n"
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


def configured(lab, **settings):
    lab.add_harness(**settings)
    return ConfiguredHarness.named(Lab(lab.root), "agent")


def refusal(lab, **settings):
    with pytest.raises(BadInput) as raised:
        configured(lab, **settings)
    return str(raised.value.problems[0])


def test_an_import_that_would_stay_behind_is_refused(lab):
    text = "See `cat @b.md`. <!-- @b.md -->\nAsk @ann.\n@style.md\n"
    write_files(lab.root, {"v/a.md": text, "v/style.md": "@b.md", "v/b.md": "@style.md"})
    settings = {"use": "claude-code", "instructions": "v/a.md"}
    assert '"files", as {style.md: v/style.md}' in refusal(lab, **settings)
    files = {"style.md": "v/style.md"}
    assert "v/style.md imports @b.md" in refusal(lab, **settings | {"use": "gemini"}, files=files)
    assert configured(lab, **settings, files=files | {"b.md": "v/b.md"}).variant.files("files")
    assert configured(lab, **settings | {"use": "codex"}).variant.files("instructions")


def test_only_a_real_comment_is_left_out_of_the_proof(lab):
    def delivery(text, sent):
        write_files(lab.root, {"a.md": text})
        variant = configured(lab, use="codex", instructions="a.md").variant
        return check_delivery(variant, [{"input": sent}], workspace=True)

    for start in ("No <!-- here.\n", "No `<!--` here.\n"):
        for end in ("", "<!-- for us -->", "Nor `-->`." if "`" in start else ""):
            assert "Use tabs" in delivery(f"{start}Use tabs.\n{end}", start).missing[0]
    assert delivery("Use tabs.\n<!-- for\nus -->", "Use tabs.").found == ["the instructions"]
    assert delivery("@AGENTS.md\n", "").found == ["nothing to check for the instructions"]
    assert delivery("\n", "").found == ["empty instructions"]


def test_a_skill_has_its_linked_folders_but_no_env_file_or_byte_order_mark(lab):
    files = {"s/SKILL.md": f"\ufeff{SKILL}", "s/.env.local": "A=1", "shared/ref.md": "Read."}
    write_files(lab.root, files | {"shared/.env": "A=1", "bundles/a/fix.patch": ""})
    (lab.root / "s/refs").symlink_to("../shared")
    settings = {"use": "codex", "skills": ["s"]}
    assert configured(lab, **settings).variant.files("skills") == {
        "sum-up/SKILL.md": (SKILL.encode(), False),
        "sum-up/refs/ref.md": (b"Read.", False),
    }
    link = lab.root / "shared/more"
    for target, fault in {
        "../s": "a folder that holds it",
        "../bundles/a": "the tasks' answers",
        "../bundles/a/fix.patch": "the tasks' answers",
    }.items():
        link.symlink_to(target)
        assert f"s/refs/more links to {fault}" in refusal(lab, **settings)
        link.unlink()
    write_files(lab.root, {"s/SKILL.md": SKILL.replace("For sums", "Use when: adding")})
    assert 's/SKILL.md:3: its front matter has ": " inside a value' in refusal(lab, **settings)


@pytest.mark.parametrize("home", ['"$HOME"/a.sh', '"${HOME}"/a.sh', '"$HOME/a.sh"', "~/a.sh"])
def test_a_script_is_hashed_however_the_home_is_spelt(lab, monkeypatch, home):
    monkeypatch.setenv("HOME", str(lab.home))
    write_files(lab.home, {"a.sh": "true"})
    harness = configured(lab, command=f"sh {home}")
    assert [file.name for file in harness.configuration(None).named_files] == ["a.sh"]
    assert set(harness.named_paths) == {lab.home / "a.sh"}
