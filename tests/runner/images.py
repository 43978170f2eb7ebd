"""A podman of the tests' own, with an image made from this machine's programs."""

import json
import re
import shutil
import subprocess
import tarfile
from dataclasses import dataclass
from pathlib import Path

from tests.support import need, write_files

IMAGE = "localhost/toy:1"
PROGRAMS = ["sh", "bash", "env", "cat", "grep", "sleep", "mkdir", "git"]
# What works inside another container or a small virtual machine too.
ENGINE = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
tmp_dir = {tmp}
"""
STORAGE = '[storage]\ndriver = "vfs"\ngraphroot = {store}\nrunroot = {run}\n'


@dataclass
class Podman:
    folder: Path

    def __post_init__(self):
        self.program = need("podman")
        places = {name: json.dumps(str(self.folder / name)) for name in ("tmp", "store", "run")}
        files = {"engine.conf": ENGINE.format(**places), "storage.conf": STORAGE.format(**places)}
        write_files(self.folder, files)
        self.env = {
            "CONTAINERS_CONF": str(self.folder / "engine.conf"),
            "CONTAINERS_STORAGE_CONF": str(self.folder / "storage.conf"),
            "EVALLAB_ENGINE": "podman",
        }

    def __call__(self, *args):
        env = self.env | {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": str(self.folder)}
        done = subprocess.run([self.program, *args], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def containers(self):
        return self("ps", "--all", "--external", "--quiet").split()

    def make_image(self, name=IMAGE, programs=PROGRAMS, scripts=None):
        """Its own user, entry point and PATH are ones that would get in the way."""
        root = self.folder / re.sub(r"\W", "-", name)
        write_files(root, {"etc/only-in-the-image": name, "tmp/.keep": ""})
        (root / "tmp").chmod(0o1777)
        for program in programs:
            found = shutil.which(program, path="/usr/bin:/bin")
            _copy(found, root / "bin" / program)
            libraries = subprocess.run(["ldd", found], capture_output=True, text=True).stdout
            for library in re.findall(r"/\S+", libraries):
                _copy(library, root / library.lstrip("/"))
        for script, text in (scripts or {}).items():
            write_files(root, {f"opt/toy/{script}": f"#!/bin/sh\n{text}\n"})
            (root / "opt/toy" / script).chmod(0o755)
        with tarfile.open(tarball := root.with_suffix(".tar"), "w") as archive:
            archive.add(root, ".")
        changes = ["USER=1234", "ENTRYPOINT=/absent", "ENV=PATH=/opt/toy:/bin", "ENV=FROM=image"]
        self("import", *(f"--change={change}" for change in changes), str(tarball), name)


def _copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
