"""Where things are, and the environment in which the task's commands run."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

# The variables let the scripts be tried outside a container.
WORKSPACE = Path(os.environ.get("EVALLAB_WORKSPACE", "/app")).resolve()
STATE = Path(os.environ.get("EVALLAB_STATE", "/opt/evallab")).resolve()
LOGS = Path(os.environ.get("EVALLAB_LOGS", "/logs/verifier")).resolve()
CLEAN = STATE / "clean"
"""The workspace as setup left it."""
TMP = STATE / "tmp"
HERE = Path(__file__).resolve().parent.parent


def load(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def run(line: str, variables: dict[str, str], limit: float) -> int | None:
    """The exit status, or None if time ran out. Nothing that it started outlives it."""
    print(f"$ {line}", flush=True)
    process = subprocess.Popen(
        ["/bin/sh", "-c", line],
        cwd=WORKSPACE,
        env=os.environ | {"TMPDIR": str(TMP)} | variables,
        stdin=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        return process.wait(limit)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
