"""What a harness's settings give its agent, seen through a shell command."""

import json

from tests.runner.helpers import run, said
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
    lab.evallab("cards")
    lab.evallab("audit")
