"""Real Dask processes on loopback. Each worker has a home, a cache and a disk of its own."""

import json
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field

from tests.runner.helpers import wait_for
from tests.support import EVALLAB, ScratchLab

DASK = EVALLAB.with_name("dask")
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@dataclass
class Cluster:
    machine: ScratchLab
    protocol: str = "tcp"
    processes: list = field(default_factory=list)

    def __enter__(self):
        file = self.machine.base / "scheduler.json"
        options = ["--protocol", self.protocol, "--port", "0", "--scheduler-file", file]
        self.scheduler = self._start(self.machine, [DASK, "scheduler", *LOOPBACK, *options])
        self.address = None

        def listening():
            with suppress(OSError, ValueError):
                self.address = json.loads(file.read_text())["address"]
            return self.address

        wait_for(listening)
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()

    def add_worker(self, name, threads=1, prefix=(), **env):
        machine = ScratchLab(self.machine.base / name, self.machine.env | env)
        machine.env |= {"HOME": str(machine.home), "TMPDIR": str(machine.tmp), "WORKER": name}
        options = ["--no-nanny", "--nthreads", str(threads), "--memory-limit", "0"]
        worker = self._start(machine, [*prefix, DASK, "worker", self.address, *LOOPBACK, *options])
        wait_for(lambda: "Registered to" in (machine.base / "log").read_text())
        return worker

    def _start(self, machine, argv):
        with (machine.base / "log").open("wb") as log:
            options = {"cwd": machine.home, "env": machine.env, "stdin": subprocess.DEVNULL}
            self.processes.append(subprocess.Popen(argv, stdout=log, stderr=log, **options))
        return self.processes[-1]
