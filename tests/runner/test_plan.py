"""Shards that cannot see each other still add up to the target."""

import os
import shutil
import subprocess
from collections import Counter

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from runner.plan import Shard
from tests.runner.helpers import play, run
from tests.support import FIX, ScratchLab, git, need


def fair(lab):
    return {group["task"]: group["trials"] for group in lab.json("summary")["groups"]}


def clone(lab, name):
    other = ScratchLab(lab.base / name)
    git(other.root, "clone", "-q", lab.root, ".")
    return other


def commit_all(lab):
    git(lab.root, "init", "-q")
    git(lab.root, "add", "-A")
    git(lab.root, "commit", "-qm", "trials", "--allow-empty")


@given(
    of=st.integers(1, 6),
    target=st.integers(1, 30),
    position=st.integers(0, 20),
    before=st.lists(st.sampled_from([None, "1/2", "2/2", "1/3", "3/3", "2/5"]), max_size=20),
    chance=st.randoms(use_true_random=False),
)
def test_shares_are_exact_whatever_each_shard_has_seen(of, target, position, before, chance):
    shards = [Shard(number, of) for number in range(1, of + 1)]
    made = dict.fromkeys(shards, 0)

    def wanted(shard):
        seen = {str(s): n if s == shard else chance.randint(0, n) for s, n in made.items()}
        return shard.share(target, Counter(before) + Counter(seen), position)

    while busy := [shard for shard in shards if wanted(shard)]:
        made[chance.choice(busy)] += 1
    assert len(before) + sum(made.values()) == max(target, len(before))


@given(of=st.integers(1, 8), target=st.integers(1, 9), tasks=st.integers(1, 20))
def test_shards_get_even_work(of, target, tasks):
    shards = [Shard(number, of) for number in range(1, of + 1)]
    loads = [sum(shard.share(target, {}, task) for task in range(tasks)) for shard in shards]
    assert max(loads) - min(loads) <= 1


def test_clones_merge_to_the_target_after_earlier_trials_a_resume_and_an_exclusion(lab):
    lab.add_task()
    lab.add_task("other")
    lab.attempt(FIX)
    commit_all(lab)
    one, two = clone(lab, "one"), clone(lab, "two")
    run(one, "--trials", 4, "--shard", "1/2", "--max-trials", 1, task="toy")
    run(one, "--trials", 4, "--shard", "1/2", task="toy")
    run(two, "--trials", 4, "--shard", " 2 / 2", task="toy")
    assert "has run its share" in run(two, "--trials", 4, "--shard", "2/2", task="other").stdout
    for machine in (one, two):
        commit_all(machine)
        git(lab.root, "pull", "-q", "--no-rebase", "--no-edit", machine.root)
    assert fair(lab) == {"add": 4, "other": 4}
    assert sorted(Counter(r["shard"] for r in lab.results()).values()) == [1, 3, 4]

    lab.evallab("exclude", lab.results()[0]["id"], "--reason", "operator", "--note", "Mistake.")
    for number, machine in enumerate((one, two), 1):
        shutil.copytree(lab.root / "runs", machine.root / "runs", dirs_exist_ok=True)
        run(machine, "--trials", 4, "--shard", f"{number}/2", task="toy")
    for machine in (one, two):
        shutil.copytree(machine.root / "runs", lab.root / "runs", dirs_exist_ok=True)
    assert (fair(lab), len(lab.results())) == ({"add": 4, "other": 4}, 9)


def test_no_shard_overshoots_to_learn_a_new_versions_model(lab):
    lab.add_task()
    play(lab, {"model": "m1"})
    run(lab)
    play(lab, {"model": "m1"}, version="2.0")
    assert "version has changed" in run(lab, "--shard", "1/2").stderr
    assert len(lab.results()) == 1


@pytest.mark.parametrize("text", ["0/2", "3/2", "1", "a/b", "1/0", ""])
def test_a_malformed_shard_is_refused(text):
    from runner.records.errors import BadInput

    with pytest.raises(BadInput, match="must be I/N"):
        Shard.parse(text)


def test_the_workflow_is_valid_and_its_own_commands_reach_the_target(tmp_path):
    lab = ScratchLab(tmp_path / "origin")
    lab.evallab("init", ".", "--empty")
    path = lab.root / ".github/workflows/trials.yml"
    workflow = yaml.safe_load(path.read_text())
    assert (list(workflow[True]), "{{ install }}" in path.read_text()) == (
        ["workflow_dispatch"],
        False,
    )
    lab.add_task()
    lab.add_harness(command=FIX)
    commit_all(lab)
    outputs = {"GITHUB_OUTPUT": tmp_path / "output", "GITHUB_STEP_SUMMARY": os.devnull}

    def step(machine, job, index, **env):
        script = workflow["jobs"][job]["steps"][index]["run"]
        env = machine.env | outputs | env
        subprocess.run(["bash", "-ec", script], cwd=machine.root, env=env, check=True)

    step(lab, "plan", 0, SHARDS="2")
    shards = yaml.safe_load(outputs["GITHUB_OUTPUT"].read_text().removeprefix("shards="))
    inputs = {"SELECT": "a* toy", "HARNESS": "agent", "MODEL": "", "TRIALS": "3", "BUDGET": "inf"}
    for number in shards:
        machine = clone(lab, f"machine-{number}")
        step(machine, "run", 3, SHARD=f"{number}/{len(shards)}", **inputs)
        step(machine, "run", 4)
        (artifact := tmp_path / f"shards/{number}").mkdir(parents=True)
        shutil.move(machine.root / "runs.tar", artifact)
    step(clone(lab, "merger"), "merge", 2, RUNNER_TEMP=tmp_path, BRANCH="trials/1-1")
    git(lab.root, "merge", "trials/1-1")
    assert fair(lab) == {"add": 3}
    subprocess.run([need("actionlint"), path], check=True)
