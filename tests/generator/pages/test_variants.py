"""The comparison's page shows what each side was given."""

import yaml

from tests.support import FIX, ScratchLab, write_files


def test_the_page_has_a_diff_of_the_variants_less_what_is_withheld(tmp_path):
    lab = ScratchLab(tmp_path)
    lab.evallab("init", ".")
    lab.add_task()
    files = {"a.md": "Test.\nGuess.\n", "b.md": "Test.\n<b>Ask.</b>\n", "hint": "The answer.\n"}
    write_files(lab.root, files)
    lab.add_harness("old", FIX, instructions="a.md")
    lab.add_harness("new", FIX, instructions="b.md", files={"HINT": "hint"})
    for name in ("old", "new"):
        lab.evallab("run", "add", "--harness", name, "--trials", 1)
    lab.evallab("cards")

    def built(*withheld):
        path = lab.root / "evallab.yaml"
        site = {"comparisons": [["old", "new"]], "withhold": list(withheld)}
        path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | {"site": site}))
        lab.evallab("build")
        pages = (page for page in (lab.root / "site").rglob("*") if page.is_file())
        return "".join(page.read_text(errors="replace") for page in pages)

    site = built("references")
    assert " Test.\n-Guess.\n+<b>Ask.</b>\n" in site
    assert "&lt;b>Ask.&lt;/b>" in site
    assert "The answer." not in site
    assert "Guess." not in built("transcripts")
