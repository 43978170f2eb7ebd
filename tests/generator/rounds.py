"""A made-up lab with rival harnesses, and ballots cast without a browser."""

import io
import json
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

from evallab.cli import opinions
from tests.support import patch_to

# The matrices are tiny, and idle threads of the library spin.
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}
MODELS = {"alder": "larch-7", "birch": "rowan-2", "cedar": "hazel-3"}
# What tells a test, and only a test, whose diff it is looking at.
SUMS = {"alder": "a + b", "birch": "b + a", "cedar": "sum([a, b])"}


def rivals(lab, tasks, harnesses=("alder", "birch"), outcomes="P", **keys):
    """The trials, by task and harness."""
    trials = {}
    for task in tasks:
        lab.made.task(task, **keys)
        for harness in harnesses:
            files = {"diff.patch": patch_to(SUMS[harness]).encode()}
            own = {"harness": harness, "model": MODELS[harness], "files": files}
            trials[task, harness] = lab.made.trials(task, outcomes, **own)
    return trials


def deal(lab, *sides, passed=False, out=None):
    return _document(opinions.new, lab, sides=sides, passed=passed, output=out)


def score(lab, *ballots, by="person"):
    return _document(opinions.score, lab, ballots=ballots, by=by)


def _document(command, lab, **flags):
    """What it prints with --json. In this process, since each new one takes a second to start."""
    opened = patch.object(opinions, "open_lab", return_value=lab.made.lab)
    with opened, redirect_stdout(io.StringIO()) as printed:
        command(None, json=True, **flags)
    return json.loads(printed.getvalue())


def adding(*lines, path="notes.py"):
    head = f"diff --git a/{path} b/{path}\nnew file mode 100644\n--- /dev/null\n+++ b/{path}\n"
    return head + f"@@ -0,0 +1,{len(lines)} @@\n" + "".join(f"+{line}\n" for line in lines)


def authors(lab, dealt):
    """For each pair, its task and the harnesses on its left and right."""
    harness = {result["id"]: result["harness"] for result in lab.results()}
    pairs = json.loads(Path(dealt["key"]).read_text())["pairs"]
    return [(p["task"], harness[p["left"]["trial"]], harness[p["right"]["trial"]]) for p in pairs]


def cast(lab, dealt, taste, voter="v1", at="2026-03-01T10:00:00Z"):
    """The file of a voter who prefers harnesses in the order of `taste`."""
    choices = {
        number: "left" if taste.index(left) < taste.index(right) else "right"
        for number, (_, left, right) in enumerate(authors(lab, dealt), 1)
    }
    ballot = {"format": 1, "round": dealt["round"], "voter": voter, "at": at, "choices": choices}
    path = lab.base / f"{voter}-{at[:10]}.json"
    path.write_text(json.dumps(ballot, indent=2))
    return path


def tallies(ranking):
    return {
        rank["harness"]: (rank["wins"], rank["ties"], rank["losses"]) for rank in ranking["ranks"]
    }


def reply(usual=4, reason="It changes one line.", **criteria):
    scores = dict.fromkeys(["scope", "logic", "reuse", "style"], usual) | criteria
    return json.dumps({name: {"reason": reason, "score": s} for name, s in scores.items()})


def add_judge(lab, name="critic", script=None, answer=None, **keys):
    """A command harness. Without a script it gives alder's diff 5, and any other 2."""
    liking = (
        f"if sed -n '/^## The change under/,$p' {{prompt_file}} | grep -qF '{SUMS['alder']}'; "
        f"then echo '{reply(5)}'; else echo '{reply(2)}'; fi"
    )
    fixed = answer and f"cat <<'END'\n{answer}\nEND"
    lab.add_harness(name, script or fixed or liking, model="elm-9", **keys)
