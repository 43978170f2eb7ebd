"""A harness as `evallab.yaml` configures it, and as it is found on this machine or in an image."""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from itertools import pairwise
from pathlib import Path

from runner.container import ContainerSandbox
from runner.harnesses.protocol import (
    Harness,
    Login,
    Revised,
)
from runner.harnesses.registry import MANUAL, ShellCommand, harness_settings, load_adapter
from runner.mcp_file import SECRET_WORD, without_mcp_secrets
from runner.process import allowed_environment
from runner.programs import capture_output
from runner.records.errors import CannotRun
from runner.records.fields import file_sha256, fingerprint
from runner.records.lab import HarnessSettings, Lab
from runner.records.store import load_runs, write_file
from runner.records.text import last_lines
from runner.records.trial import Configuration, NamedFile
from runner.sandbox import KERNEL_FOLDERS, installation_paths, too_wide
from runner.variants import LoadedVariant, is_a_login, is_text, load_variant

_LONGEST_KEPT = 1024 * 1024
_KEPT_IN_A_LAB = (".md", ".txt", ".sh", ".py", ".js", ".mjs", ".cjs", ".ts")
_SYSTEM_FOLDERS = (*KERNEL_FOLDERS, "/usr/", "/bin/", "/sbin/", "/lib", "/etc/", "/nix/", "/run/")
# Interpreters, which differ between machines, and what programs write.
_NO_INPUT = re.compile(r"python[\d.]*|node|bash|uvx?|npx|.*\.(log|jsonl|db|sqlite3?|lock|pid)")
_WRITES_TO = re.compile(r"&?>>?\|?|tee|touch|-o|--(out|log)[\w-]*")
_HOME_MARK = "/\x01"  # Stands for the home while a command is split, as its path may have a space.


@dataclass(frozen=True)
class ConfiguredHarness:
    """A harness with its settings from `evallab.yaml`, as it is found on this machine."""

    lab: Lab
    name: str
    settings: HarnessSettings
    variant: LoadedVariant

    @classmethod
    def named(cls, lab: Lab, name: str, model: str | None = None) -> "ConfiguredHarness":
        """Looks up a name from `evallab.yaml` or an adapter's. `model` replaces its own.

        Its variant's files are read now, and no later edit reaches this object's trials.
        """
        settings = harness_settings(lab.settings, name)
        settings = settings.model_copy(update={"model": model or settings.model})
        harness = cls(lab, name, settings, LoadedVariant())
        if settings.variant_keys:
            variant = load_variant(lab, name, settings, harness.adapter)
            hosts = {"allow_hosts": [*settings.allow_hosts, *variant.server_hosts]}
            harness = cls(lab, name, settings.model_copy(update=hosts), variant)
        return _with_named_files(harness)

    @property
    def is_manual(self) -> bool:
        return self.settings.use == MANUAL

    def configuration(self, timeout: int | None) -> Configuration:
        """Returns its settings as a trial records them."""
        # What of the network's settings held is for the agent to add.
        recorded = set(Configuration.model_fields) - {"agent_network", "allow_hosts"}
        values = self.settings.model_dump(include=recorded)
        values["variant"] = self.variant.record
        values["named_files"] = list(self.variant.named_files.values())
        values["as_before_hashing"] = self.variant.as_before_hashing
        if not self.is_manual and isinstance(self.adapter, Revised):
            values["revision"] = self.adapter.revision
        return Configuration(adapter=self.settings.use, timeout=timeout, **values)

    def edited_file(self) -> str | None:
        """Returns a sentence on a file that it names and that is no longer as the run found it."""
        for path, file in self.variant.named_files.items():
            if _hash_of(path) != file.sha256:
                return (
                    f"{path} is not as it was when the run began. Run the command again for trials "
                    'of what it holds now. If the agent writes to it, list it under "writable".'
                )
        return None

    def note_first_hashes(self) -> None:
        """Has the lab remember what its trials from before hashing are taken to have had."""
        if self.variant.as_before_hashing and not (path := _first_hashes_path(self)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_file(self.lab, path, _listed_hashes(self.variant.named_files.values()))

    @cached_property
    def adapter(self) -> Harness:
        if command := self.settings.command:
            return ShellCommand(command, self.settings.version_command)
        return load_adapter(self.settings.use)

    @cached_property
    def executable(self) -> str:
        """Finds the CLI's program, or raises CannotRun with the way to install it."""
        named = self.settings.executable
        wanted = str(self.path(named)) if named and "/" in named else named
        if found := shutil.which(wanted or self.adapter.program):
            return str(Path(found).absolute())
        if named:
            raise CannotRun(
                f'evallab.yaml: the executable of {self.name}, "{named}", cannot be run.'
            )
        raise CannotRun(
            f"{self.adapter.program} is not on PATH. Install it with `{self.adapter.install}`, "
            'or set "executable" in evallab.yaml.'
        )

    @cached_property
    def version(self) -> str | None:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
            environment = allowed_environment()
            if not self.settings.command:  # A user's own agent may be installed under `~`.
                environment |= {"HOME": home, "XDG_CONFIG_HOME": home}
            return self.adapter.version(
                lambda args: capture_output([self.executable, *args], environment)
            )

    @cached_property
    def login(self) -> Login:
        return self.adapter.login(os.environ)

    @property
    def passed_variables(self) -> dict[str, str]:
        return {name: os.environ[name] for name in self.settings.pass_env if name in os.environ}

    def path(self, setting: str) -> Path:
        """Resolves a path in its settings, which may start at the lab's root or at `~`."""
        return self.lab.root / Path(setting).expanduser()

    @cached_property
    def words(self) -> list[str]:
        """Lists the words of its command, arguments and MCP servers, with the home written out."""
        in_home = r'(?<![\w/])(~|("?)\$(HOME|\{HOME\})\2)(?=/)'
        text = re.sub(in_home, lambda _: _HOME_MARK, self.settings.command or "")
        lexer = shlex.shlex(text, posix=True, punctuation_chars=True)
        lexer.whitespace_split, lexer.commenters = True, ""
        try:
            words = list(lexer)
        except ValueError:
            words = text.split()
        words += (
            self.settings.args + self.variant.server_words + re.findall(r"/[^\s;|&<>()'\"]+", text)
        )
        return [word.replace(_HOME_MARK, str(Path.home())) for word in words]

    @cached_property
    def named_paths(self) -> list[Path]:
        """Lists the existing files that its words name, from `/` or the home."""
        # A word may be a whole script, too long to be a path: os.path forgives that.
        paths = (w for w in self.words if w.startswith("/") and not w.startswith(KERNEL_FOLDERS))
        return list(map(Path, filter(os.path.exists, paths)))


@dataclass(frozen=True)
class ContainerHarness(ConfiguredHarness):
    """A harness in a task's container: the image's own CLI if it has one, else this machine's."""

    container: ContainerSandbox
    hidden: frozenset[Path]
    shown: Sequence[Path] = ()
    """What of this machine its settings name or list."""

    @cached_property
    def executable(self) -> str:
        return self._in_image or str(self._on_host)

    @cached_property
    def lent_paths(self) -> list[Path]:
        """Lists what of this machine the CLI needs. It never covers the image's own programs."""
        if self._in_image:
            return []
        return list(installation_paths(self._on_host, self.hidden))

    @cached_property
    def version(self) -> str | None:
        def printed(arguments: Sequence[str]) -> str:
            code, text = self.container.capture_output(
                [self.executable, *arguments], [*self.lent_paths, *self.shown]
            )
            # The adapter of a command has its own words for one that did not finish.
            if code is None and self.settings.command:
                return ""
            if code != 0:
                whose = "Its own" if self._in_image else "It has none, and this machine's"
                raise CannotRun(
                    f"{self.name} cannot run in {self.container.image.record.image}. {whose} "
                    f"{self.executable} failed:\n{last_lines(text, 5)}\n{self._advice}"
                )
            return text

        try:
            return self.adapter.version(printed)
        except CannotRun as error:
            if not self.settings.command:
                raise
            raise CannotRun(f"In {self.container.image.record.image}: {error}") from None

    @cached_property
    def _in_image(self) -> str | None:
        wanted = self.settings.executable or self.adapter.program
        code, path = self.container.capture_output(["/bin/sh", "-c", 'command -v -- "$0"', wanted])
        return path.splitlines()[0] if code == 0 and path.startswith("/") else None

    @cached_property
    def _on_host(self) -> Path:
        try:
            outside = ConfiguredHarness(self.lab, self.name, self.settings, self.variant)
            return Path(outside.executable).resolve()
        except CannotRun:
            raise CannotRun(
                f"{self.settings.executable or self.adapter.program} is neither in the image "
                f"{self.container.image.record.image} nor on this machine. {self._advice}"
            ) from None

    @property
    def _advice(self) -> str:
        return f"Install it in the image: {self.adapter.install}"


def configuration_fingerprint(configuration: Configuration) -> str:
    """Hashes the settings that keep the trials of one harness from pooling."""
    counted = {"adapter", "model", "args", "command", "timeout", "revision"}
    counted |= {"agent_network", "allow_hosts", "own_sandbox", "variant"}
    values = configuration.model_dump(include=counted, exclude_defaults=True)
    if configuration.named_files and not configuration.as_before_hashing:
        values["named_files"] = [file.sha256 for file in configuration.named_files]
    return fingerprint(values)


def _with_named_files(harness: ConfiguredHarness) -> ConfiguredHarness:
    """Hashes the files that a harness names, and reads those that the lab may keep."""
    named, contents = {}, dict(harness.variant.contents)
    for path in _inputs_of(harness):
        digest = _hash_of(path)
        # Settings and data may hold a password that nothing gives away.
        is_ours = path.suffix in (
            _KEPT_IN_A_LAB if path.is_relative_to(harness.lab.root) else [".md"]
        )
        if digest and is_ours and path.stat().st_size <= _LONGEST_KEPT:
            content = path.read_bytes()
            digest = sha256(content).hexdigest()
            contents |= {digest: content} if is_text(content) else {}
        if digest:
            name = path.name.encode(errors="replace").decode()
            named[path] = NamedFile(name=name, sha256=digest, kept=digest in contents)
    if not named:
        return harness
    as_before = _first_hashes(harness, named.values()) == _listed_hashes(named.values())
    variant = replace(
        harness.variant, contents=contents, named_files=named, as_before_hashing=as_before
    )
    return replace(harness, variant=variant)


def _inputs_of(harness: ConfiguredHarness) -> list[Path]:
    """Lists the named files that make the agent what it is: no output, login or system program."""
    writable = list(map(harness.path, harness.settings.writable))
    paths, left_out = [], []
    words = [word for word in harness.words if word not in ("-a", "--append")]  # As after `tee`.
    for before, word in pairwise(["", *words]):
        key, _, value = ("", "", word) if word.startswith("/") else word.partition("=")
        path, flag = Path(value.strip("\"'")), key or (before if before.startswith("-") else "")
        if path.is_absolute():
            paths.append(path)
            if _WRITES_TO.fullmatch(key or before) or SECRET_WORD.search(flag):
                left_out.append(path)
    return [
        path
        for path in dict.fromkeys(paths)
        if os.path.isfile(path)  # noqa: PTH113 (a word may be too long for a Path)
        and not (str(path).startswith(_SYSTEM_FOLDERS) or _NO_INPUT.fullmatch(path.name))
        and not (is_a_login(path) or path in left_out or any(map(path.is_relative_to, writable)))
    ]


def _hash_of(path: Path) -> str | None:
    try:
        if path.suffix == ".json" and path.stat().st_size <= _LONGEST_KEPT:
            return sha256(without_mcp_secrets(path.read_bytes())).hexdigest()
        return file_sha256(path)
    except OSError:
        return None


def _first_hashes(harness: ConfiguredHarness, now: Iterable[NamedFile]) -> bytes | None:
    """Returns the hashes first seen of a harness that has trials without any, or else None."""
    if (path := _first_hashes_path(harness)).is_file():
        return path.read_bytes()
    first, own = None, {"command": harness.settings.command, "args": harness.settings.args}
    for result in (trial.result for trial in load_runs(harness.lab).trials):
        stored = result.configuration
        if stored and result.harness == harness.name:
            # What is stored of a command is redacted, so only its fingerprint can tell.
            unhashed = stored.model_copy(update=own | {"named_files": []})
            if configuration_fingerprint(unhashed) == result.fingerprints.configuration:
                if stored.named_files:
                    return _listed_hashes(stored.named_files)
                first = _listed_hashes(now)
    return first


def _first_hashes_path(harness: ConfiguredHarness) -> Path:
    key = fingerprint([harness.name, harness.settings.command, harness.settings.args])
    return harness.lab.kept_variants / f"first-{key.partition(':')[2]}"


def _listed_hashes(files: Iterable[NamedFile]) -> bytes:
    return "".join(f"{file.sha256}\n" for file in files).encode()


def belongs_to_the_image(path: Path) -> bool:
    """Says whether a path in a command, such as /usr/bin/python3, means the container's file."""
    tops = ("bin", "sbin", "lib", "lib64", "usr", "etc", "dev", "proc", "sys", "run", "var")
    return path in too_wide() or (path.parts[1] in tops and path.parts[1:3] != ("var", "folders"))
