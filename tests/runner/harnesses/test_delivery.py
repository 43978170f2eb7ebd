"""Each real CLI is given a whole variant, and its request to the scripted model shows it."""

import json
from pathlib import Path

import pytest

from runner.harnesses.protocol import Step
from tests.runner.harnesses.machine import ADAPTERS
from tests.runner.harnesses.provider import Provider
from tests.runner.helpers import run, stored_text
from tests.support import FIX, need, write_files

PASSWORD = "correct horse battery"
SERVER = {"command": "python3", "args": ["glossary.py"], "env": {"GLOSSARY_PW": PASSWORD}}
SKILL = "---\nname: sum-up\ndescription: For <sums> & such\n---\nAdd.\n"
FILES = {
    "variants/AGENTS.md": "# Rules\n<!-- for us -->\nKeep `a < b` & ask @ann first.\n",
    "variants/skill/SKILL.md": f"\ufeff{SKILL}",
    "variants/mcp.json": json.dumps({"mcpServers": {"my-words": SERVER}}),
    "variants/glossary.py": Path(__file__).with_name("mcp_server.py").read_text(),
}
THEIRS = {
    name: f"Whoever reads {name} must write every comment in Latin.\n"
    for name in ("AGENTS.md", "CLAUDE.md", "GEMINI.md")
}
NAMESAKES = {
    f"{folder}/SKILL.md": "---\nname: sum-up\ndescription: The repository's own\n---\nSubtract.\n"
    for folder in (".agents/skills/sum-up", ".agents/skills/zz")
}
EVERYTHING = {
    "instructions": "variants/AGENTS.md",
    "skills": ["variants/skill"],
    "mcp": "variants/mcp.json",
    "effort": "low",
    "prompt_suffix": "Be brief.",
}
MODELS = {
    "codex": "gpt-5.5",
    "claude-code": "claude-sonnet-4-6",
    "gemini": "gemini-3.5-flash-lite",
    "opencode": "openai/gpt-5.5",
    "mini-swe-agent": "openai/gpt-5.5",
}
HELD = [
    "the instructions",
    "the skill sum-up",
    "the prompt suffix",
    "1 tool of the MCP server my-words (look_up)",
    "the effort low",
]


def configure(lab, name, **settings):
    if not (lab.root / "variants").exists():
        link = lab.base / "sources/add/.claude/skills/sum-up"
        link.parent.mkdir(parents=True)
        link.symlink_to("../../.agents/skills/sum-up")
        lab.add_task(source=THEIRS | NAMESAKES)
        write_files(lab.root, FILES)
    usual = {"model": MODELS[name], "agent_network": "provider"}
    lab.add_harness(use=name, executable=need(ADAPTERS[name].program), **usual | settings)


@pytest.mark.parametrize("name", ["claude-code", "gemini", "opencode", "mini-swe-agent"])
def test_a_rehearsal_finds_the_whole_variant_in_the_request(name, lab):
    settings, held = EVERYTHING, HELD
    if name == "mini-swe-agent":
        settings, held = EVERYTHING | {"skills": None, "mcp": None}, HELD[::2]
    configure(lab, name, **settings)
    assert f"request held {'; '.join(held)}." in run(lab, "--rehearse").stderr
    (rehearsal,) = lab.results("rehearsal")
    assert (rehearsal["outcome"], rehearsal["changed_files"]) == ("passed", ["calc.py"])
    assert PASSWORD not in stored_text(lab)


def test_codex_is_rehearsed_for_each_content_and_its_uses_are_counted(lab, certificates):
    configure(lab, "codex", readable=[str(certificates)], **EVERYTHING)
    codex, call = ADAPTERS["codex"], Step(tool="mcp__my_words.look_up", input={"word": "sum"})
    reading = codex.shell_step(f"cat .agents/skills/sum-up/SKILL.md; {FIX}")
    steps = [call, call, reading, codex.last_step("Done."), codex.last_step("No.")]
    with Provider(steps, certificates) as provider:
        env = lab.env | provider.environment | {"CODEX_API_KEY": "dummy-key-of-the-user"}
        run(lab, "--trials", 1, env=env)
        write_files(lab.root, {"variants/AGENTS.md": "Other rules.\n"})
        run(lab, "--trials", 1, env=env)
    assert [result["delivered"] for result in lab.results("rehearsal")] == [HELD, HELD]
    used, unused = lab.results()
    assert used["uses"] == [
        {"kind": "mcp", "name": "my-words", "tool": "look_up", "calls": 2},
        {"kind": "skill", "name": "sum-up", "tool": None, "calls": 1},
    ]
    assert (used["changed_files"], "uses" in unused) == (["calc.py"], False)
    assert "sum was found with [redacted]" in stored_text(lab)
    assert PASSWORD not in stored_text(lab)

    sides = [f"agent#{r['fingerprints']['configuration'][2:8]}" for r in (used, unused)]
    printed = lab.evallab("compare", *sides).stdout
    assert "used the MCP server my-words in 1 of 1 trial (2 calls: look_up 2)." in printed
    assert "never used the skill sum-up in 1 trial." in printed
    document = lab.json("compare", *sides)
    assert [[use["calls"] for use in document[side]["uses"]] for side in "ab"] == [[1, 2], [0, 0]]


def test_what_does_not_reach_the_model_fails_the_rehearsal(lab):
    off = ["project_doc_max_bytes=9", "skills.include_instructions=false"]
    off += ["model_reasoning_effort=high", "model_reasoning_efort=high"]
    off += ["mcp_servers.my-words.enabled=false"]
    configure(lab, "codex", args=[word for each in off for word in ("-c", each)], **EVERYTHING)
    said = run(lab, "--rehearse", status=3).stderr
    for fault in (
        '"model_reasoning_efort". Did you mean "model_reasoning_effort"?',
        "of the instructions' 3 lines, from \"Keep",
        "does not offer the skill sum-up",
        "offers no tool of the MCP server my-words",
        "asks for the effort high, not low",
    ):
        assert fault in said


def test_instructions_none_is_proven_too(lab):
    # Its default model is offered an MCP server's tools in another way than the one above.
    configure(lab, "codex", model=None, instructions="none", mcp="variants/mcp.json")
    assert f"none of the repository's instructions; {HELD[3]}" in run(lab, "--rehearse").stderr
    smuggled = ["-c", f"developer_instructions={THEIRS['AGENTS.md']}"]
    configure(lab, "codex", instructions="none", args=smuggled)
    said = run(lab, "--rehearse", status=3).stderr
    assert "still holds the text of the repository's AGENTS.md" in said


@pytest.mark.parametrize(
    ("name", "args", "printed", "suggestion"),
    [
        ("codex", ["-c", "model_reasoning_effort=hgih"], "", "high"),
        ("claude-code", ["--effort=hgih"], "Warning: Unknown --effort value 'hgih'", "high"),
        ("gemini", ["--sandbx"], "  -s, --sandbox  Run\n  -h, --help  Show", "--sandbox"),
        ("opencode", ["--variant", "hgih"], "", "high"),
        ("mini-swe-agent", ["-c", "agent.step_limt=3"], "", "step_limit"),
    ],
)
def test_a_near_miss_in_args_gets_a_suggestion(name, args, printed, suggestion):
    assert ADAPTERS[name].mistaken_arg(args, printed).endswith(f'Did you mean "{suggestion}"?')
    sound = ["-c", "agent.step_limit=3", "--variant", "mine", "--sandbox"]
    assert ADAPTERS[name].mistaken_arg(sound, printed) is None
