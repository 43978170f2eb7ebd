from pathlib import Path

from evallab.api import Lab, load_catalog, load_runs

lab = Lab.find(Path.cwd())
bundles = load_catalog(lab).checked().bundles
for trial in load_runs(lab).checked():
    if trial.standing(bundles.get(trial.result.task)) == "fair":
        print(trial.id, trial.result.harness, trial.outcome, len(list(trial.transcript())))
