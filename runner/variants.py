"""A harness's variant: what its settings give the agent, read once and then held fixed."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from runner.harnesses.protocol import Harness, VariantSupport, Varying
from runner.records.errors import BadInput
from runner.records.lab import NO_INSTRUCTIONS, SETTINGS_FILE, HarnessSettings, Lab
from runner.records.paths import path_patterns
from runner.records.trial import GivenFile, Variant, VariantSetting
from runner.records.yaml_file import read_yaml
from runner.workspace.workspace import Workspace

MAX_VARIANT_BYTES = 16 * 1024 * 1024
MAX_VARIANT_FILES = 2000
_COMMON_INSTRUCTIONS = ("AGENTS.md", "CLAUDE.md", "GEMINI.md")
_OF_A_COMMAND = VariantSupport(instruction_files=("AGENTS.md",))


@dataclass(frozen=True)
class LoadedVariant:
    """A variant with its files' contents, so that no later edit or other machine can change it."""

    record: Variant | None = None
    contents: Mapping[str, bytes] = field(default_factory=dict)
    """Each file's content, by its hash."""
    support: VariantSupport = field(default_factory=VariantSupport)

    def files(self, setting: VariantSetting) -> dict[str, tuple[bytes, bool]]:
        """Returns one setting's files by name, each with whether it is executable."""
        given = self.record.files_of(setting) if self.record else []
        return {file.name: (self.contents[file.sha256], file.executable) for file in given}

    def with_suffix(self, prompt: str) -> str:
        suffix = self.record and self.record.prompt_suffix
        return f"{prompt.rstrip()}\n\n{suffix.strip()}\n" if suffix else prompt

    def lay_in(self, workspace: Workspace) -> None:
        """Puts the instructions and `files` in a workspace, unless they are there already."""
        if self.record and not workspace.given:
            files = self.files("files")
            for content in self.files("instructions").values():
                files[self.support.instruction_files[0]] = content
            workspace.give(files, self.displaced(workspace))

    def displaced(self, workspace: Workspace) -> list[str]:
        """Lists the repository's instruction files that the agent is not to get."""
        read = self.support.instruction_files
        if self.record and self.record.no_instructions:
            patterns = [f"**/{name}" for name in (*read, *_COMMON_INSTRUCTIONS)]
        else:
            patterns = [f"/{name}" for name in read if self.files("instructions")]
        return sorted(filter(path_patterns(patterns).match_file, workspace.contents.files))


def load_variant(lab: Lab, name: str, settings: HarnessSettings, adapter: Harness) -> LoadedVariant:
    """Reads what a harness's settings give its agent, or raises BadInput if it cannot have it."""
    return _VariantReader(lab, name, settings, adapter).read()


class _VariantReader:
    """Reads the settings of one harness, and names the line of `evallab.yaml` that is at fault."""

    def __init__(self, lab: Lab, name: str, settings: HarnessSettings, adapter: Harness) -> None:
        self._lab, self._name, self._settings = lab, name, settings
        self._support = _OF_A_COMMAND if settings.command else VariantSupport()
        if isinstance(adapter, Varying):
            self._support = adapter.variant_support
        self._files: list[GivenFile] = []
        self._contents: dict[str, bytes] = {}
        self._room = MAX_VARIANT_BYTES

    def read(self) -> LoadedVariant:
        settings = self._settings
        self._read_instructions()
        for target, source in sorted(settings.files.items()):
            self._add("files", Path(target).as_posix(), self._path(source))
        record = Variant(
            files=self._files,
            no_instructions=settings.instructions == NO_INSTRUCTIONS,
            prompt_suffix=settings.prompt_suffix,
        )
        return LoadedVariant(record, self._contents, self._support)

    def _read_instructions(self) -> None:
        source = self._settings.instructions
        if source and not self._support.instruction_files:
            why = f"the adapter {self._settings.use} does not say which file its CLI reads."
            raise self._fault("instructions", why, "Name that file under `files`.")
        if source and source != NO_INSTRUCTIONS:
            self._add("instructions", "", self._path(source))

    def _add(self, setting: VariantSetting, name: str, path: Path) -> None:
        content = self._content(setting, path)
        digest = sha256(content).hexdigest()
        self._contents[digest] = content
        executable = setting != "instructions" and os.access(path, os.X_OK)
        self._files.append(
            GivenFile(setting=setting, name=name, sha256=digest, executable=executable)
        )

    def _content(self, setting: str, path: Path) -> bytes:
        shown = self._lab.relative(path) if path.is_relative_to(self._lab.root) else path
        if not path.is_file():
            raise self._fault(setting, f"{shown} is not a file.", "Paths start at the lab's root.")
        try:
            with path.open("rb") as file:
                content = file.read(self._room + 1)
        except OSError as error:
            raise self._fault(setting, f"{shown} cannot be read: {error.strerror}.") from error
        self._room -= len(content)
        if self._room < 0 or len(self._files) >= MAX_VARIANT_FILES:
            limit = f"16 MiB in {MAX_VARIANT_FILES:,} files"
            raise self._fault(setting, f"with {shown}, the variant is past the limit of {limit}.")
        return content

    def _path(self, source: str) -> Path:
        return self._lab.root / os.path.expanduser(source)  # noqa: PTH111 (never raises)

    def _fault(self, setting: str, message: str, fix: str | None = None) -> BadInput:
        document = read_yaml(self._lab.root / SETTINGS_FILE, SETTINGS_FILE)
        place = ("harnesses", self._name, setting)
        return BadInput(problems=[document.problem(place, f"{'.'.join(place)}: {message}", fix)])
