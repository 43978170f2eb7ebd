"""A harness's variant: what its settings give the agent, read once and then held fixed."""

import codecs
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Literal

import yaml

from runner.harnesses.protocol import Harness, McpServer, VariantSupport, Varying
from runner.mcp_file import CARRIED, SECRET_WORD, Masker, read_servers, with_flags
from runner.records.errors import BadInput, CannotRun, bad_file, did_you_mean
from runner.records.fields import is_name
from runner.records.lab import NO_INSTRUCTIONS, SETTINGS_FILE, HarnessSettings, Lab, split_host
from runner.records.paths import files_under, path_patterns
from runner.records.transcript import TOOL_CALLS, Event
from runner.records.trial import GivenFile, NamedFile, Use, Variant, VariantSetting
from runner.records.yaml_file import read_yaml
from runner.workspace.files import read_inside, write_files
from runner.workspace.workspace import Workspace

MAX_VARIANT_BYTES = 16 * 1024 * 1024
MAX_VARIANT_FILES = 2000
SKILL_FILE = "SKILL.md"
FRONT_MATTER = re.compile(r"\A\ufeff?---[ \t\r]*\n(.*?)\n---[ \t\r]*(?:\n|\Z)", re.DOTALL)
IMPORT = re.compile(r"(?<!\S)@(\S+)")
_CODE_OR_COMMENT = re.compile(r"(```.*?```|`[^`\n]*`)|<!--(?:(?!<!--).)*?-->", re.DOTALL)
_MAY_IMPORT = ("CLAUDE.md", "GEMINI.md")
# Several CLIs read the folders of others too, and may prefer what they find there.
_SKILLS_FOLDERS = (
    ".agents/skills",
    ".claude/skills",
    ".codex/skills",
    ".gemini/skills",
    ".opencode/skill",
    ".opencode/skills",
)
_COMMON_INSTRUCTIONS = ("AGENTS.md", "CLAUDE.md", "GEMINI.md")
_OF_A_COMMAND = VariantSupport(instruction_files=("AGENTS.md",))
_SKILL_TOOLS = ("skill", "activate_skill")
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_MOST_TOOLS_COUNTED = 200


@dataclass(frozen=True)
class LoadedVariant:
    """A variant with its files' contents, so that no later edit or other machine can change it."""

    record: Variant | None = None
    contents: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """Each file's content, by its hash."""
    support: VariantSupport = field(default_factory=VariantSupport)
    descriptions: Mapping[str, str] = field(default_factory=dict)
    """What each skill says that it is for."""
    servers: Sequence[McpServer] = field(default=(), repr=False)
    """With their secrets, and with variables still to be filled in."""
    secrets: Sequence[str] = field(default=(), repr=False)
    named_files: Mapping[Path, NamedFile] = field(default_factory=dict)
    """The files that the harness names, which the CLI reads where they are."""
    as_before_hashing: bool = False

    def files(self, setting: VariantSetting) -> dict[str, tuple[bytes, bool]]:
        """Returns one setting's files by name, each with whether it is executable."""
        given = self.record.files_of(setting) if self.record else []
        return {file.name: (self.contents[file.sha256], file.executable) for file in given}

    @property
    def effort(self) -> str | None:
        return self.record.effort if self.record else None

    def with_suffix(self, prompt: str) -> str:
        suffix = self.record and self.record.prompt_suffix
        return f"{prompt.rstrip()}\n\n{suffix.strip()}\n" if suffix else prompt

    def lay_in(self, workspace: Workspace) -> None:
        """Puts the instructions, skills and `files` in a workspace, unless they are there."""
        if not self.record or workspace.given:
            return
        files, folder = self.files("files"), self.support.skills_folder
        files |= {f"{folder}/{name}": file for name, file in self.files("skills").items()}
        for file in self.files("instructions").values():
            files[self.support.instruction_files[0]] = file
        skills = [f"{folder}/{name}" for name in self.record.skills]
        # Removing comes first, or a skill would be written through the link that it replaces.
        workspace.give({}, [*self.displaced(workspace), *skills, *self._namesakes(workspace.root)])
        workspace.give(files, [])

    def _namesakes(self, root: Path) -> Iterator[str]:
        """Yields the repository's skills that have the name of one of its own."""
        for folder in (root / name for name in _SKILLS_FOLDERS if self.descriptions):
            if not Path(os.path.realpath(folder)).is_relative_to(root):
                continue
            # Only the first pattern follows a link to a skill's folder.
            for file in {*folder.glob(f"*/{SKILL_FILE}"), *folder.rglob(SKILL_FILE)}:
                skill = file if file.parent == folder else file.parent
                if self.descriptions.keys() & {skill.name, _skill_name(root, file)}:
                    yield skill.relative_to(root).as_posix()

    def displaced(self, workspace: Workspace) -> list[str]:
        """Lists the repository's instruction files that the agent is not to get."""
        read = self.support.instruction_files
        if self.record and self.record.no_instructions:
            patterns = [f"**/{name}" for name in (*read, *_COMMON_INSTRUCTIONS)]
        else:
            patterns = [f"/{name}" for name in read if self.files("instructions")]
        return sorted(filter(path_patterns(patterns).match_file, workspace.contents.files))

    @property
    def server_words(self) -> list[str]:
        """Lists what starts its MCP servers, for the sandbox to show whatever that names."""
        words = (w for s in self.servers for w in (s.command or "", *s.args, *s.env.values()))
        return [word for word in words if word and word not in self.secrets]

    @property
    def server_hosts(self) -> list[str]:
        places = [split_host(_filled(server.url)) for server in self.servers if server.url]
        return [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in places]

    def servers_in(self, home: Path) -> list[McpServer]:
        """Writes the MCP servers' own files under a CLI's home, and returns how to start them."""
        write_files(home, {f"mcp/{name}": file for name, file in self.files("mcp_program").items()})

        def here(word: str) -> str:
            return _filled(word).replace(CARRIED, f"{home}/mcp/")

        return [
            replace(
                server,
                command=server.command and here(server.command),
                args=list(map(here, server.args)),
                env={name: here(value) for name, value in server.env.items()},
                url=server.url and here(server.url),
                headers={name: here(value) for name, value in server.headers.items()},
            )
            for server in self.servers
        ]

    def secret_values(self) -> list[str]:
        """Lists what the MCP servers are given here that nothing stored may hold."""
        names = (found[1] for found in _VARIABLE.finditer(repr(self.servers)))
        values = [*self.secrets, *(os.environ.get(name, "") for name in names)]
        return [value for value in values if value and not os.path.isdir(value)]  # noqa: PTH112

    def tool_of(self, name: str) -> tuple[str, str] | None:
        """Returns the MCP server and its tool that a CLI means by a name, if it means one."""
        for server in sorted((each.name for each in self.servers), key=len, reverse=True):
            for pattern in self.support.mcp_tool_prefixes:
                prefix = pattern.format(server=server).replace("-", "_")
                if name.replace("-", "_").startswith(prefix) and name[len(prefix) :]:
                    return server, name[len(prefix) :]
        return None

    def uses_in(self, events: Iterable[Event]) -> list[Use]:
        """Counts the calls that loaded a skill or named its files, and those of each MCP tool."""
        counts: Counter[tuple[Literal["skill", "mcp"], str, str | None]] = Counter()
        for event in events if self.descriptions or self.servers else ():
            if event.type == "tool" and (called := self.tool_of(event.name or "")):
                counts["mcp", called[0], called[1][:100]] += 1
            elif event.type in TOOL_CALLS:
                loads = (event.name or "").lower() in _SKILL_TOOLS
                for name in self.descriptions:
                    marks = [f'"{name}"'] if loads else [f"/{name}/{SKILL_FILE}", f"skills/{name}/"]
                    counts["skill", name, None] += any(mark in event.text for mark in marks)
        return [
            Use(kind=kind, name=name, tool=tool, calls=calls)
            for (kind, name, tool), calls in (+counts).most_common(_MOST_TOOLS_COUNTED)
        ]


def load_variant(lab: Lab, name: str, settings: HarnessSettings, adapter: Harness) -> LoadedVariant:
    """Reads what a harness's settings give its agent, or raises BadInput if it cannot have it."""
    return _VariantReader(lab, name, settings, adapter).read()


def _filled(word: str) -> str:
    """Fills in `${NAME}` and `${NAME:-default}` from this machine's environment."""

    def value(found: re.Match[str]) -> str:
        if found[1] not in os.environ and found[2] is None:
            raise CannotRun(f"The MCP file needs the variable {found[1]}, which is not set.")
        return os.environ.get(found[1]) or found[2] or ""

    return _VARIABLE.sub(value, word)


class _VariantReader:
    """Reads the settings of one harness, and names the line of `evallab.yaml` that is at fault."""

    def __init__(self, lab: Lab, name: str, settings: HarnessSettings, adapter: Harness) -> None:
        self._lab, self._name, self._settings = lab, name, settings
        self._support = _OF_A_COMMAND if settings.command else VariantSupport()
        if isinstance(adapter, Varying):
            self._support = adapter.variant_support(settings.model)
        self._files: dict[tuple[str, str], GivenFile] = {}
        self._contents: dict[str, bytes] = {}
        self._masker, self._room = Masker(), MAX_VARIANT_BYTES

    def read(self) -> LoadedVariant:
        settings = self._settings
        self._refuse_what_it_cannot_take()
        if settings.instructions and settings.instructions != NO_INSTRUCTIONS:
            self._add("instructions", "", self._path(settings.instructions))
        for target, source in settings.files.items():
            self._add_to_workspace(Path(target), self._path(source))
        if ("instructions", "") in self._files and self._support.instruction_files[
            0
        ] in _MAY_IMPORT:
            self._refuse_lost_imports(self._path(settings.instructions or ""))
        descriptions = dict(map(self._add_skill, map(self._path, settings.skills)))
        servers = self._add_servers(self._path(settings.mcp)) if settings.mcp else []
        record = Variant(
            files=[file for _, file in sorted(self._files.items())],
            no_instructions=settings.instructions == NO_INSTRUCTIONS,
            skills=sorted(descriptions),
            mcp_servers=[server.name for server in servers],
            effort=settings.effort,
            prompt_suffix=settings.prompt_suffix,
        )
        secrets = self._masker.secrets
        return LoadedVariant(record, self._contents, self._support, descriptions, servers, secrets)

    def _refuse_what_it_cannot_take(self) -> None:
        settings, support = self._settings, self._support
        who = "a command" if settings.command else settings.use
        if settings.instructions and not support.instruction_files:
            why = f"the adapter {who} does not say which file its CLI reads."
            raise self._fault("instructions", why, 'Name that file under "files".')
        if settings.skills and not support.skills_folder:
            fix = 'Give the skill\'s text as "instructions", or its files under "files".'
            raise self._fault("skills", f"{who} has no way to load skills.", fix)
        if settings.mcp and not support.mcp_tool_prefixes:
            raise self._fault("mcp", f"{who} has no way to be given MCP servers.", "Remove it.")
        if settings.effort and not support.efforts:
            fix = 'Remove it, or give the CLI\'s own option in "args".'
            raise self._fault("effort", f"{who} {support.why_no_effort}.", fix)
        if settings.effort and settings.effort not in support.efforts:
            hint = did_you_mean(settings.effort, support.efforts)
            raise self._fault("effort", f'{who} has no level "{settings.effort}".', hint)

    def _refuse_lost_imports(self, instructions: Path) -> None:
        """Refuses an `@import` of a file that lies beside its importer and would stay behind."""
        given = {Path(name): self._path(source) for name, source in self._settings.files.items()}
        first = Path(self._support.instruction_files[0])
        waiting, seen = [(first, instructions, self._files["instructions", ""])], {first}
        while waiting:
            place, source, file = waiting.pop()
            text = self._contents[file.sha256].decode("utf-8-sig", "replace")
            for word in IMPORT.findall(_CODE_OR_COMMENT.sub("\n", text)):
                name = word.partition("#")[0]
                target = Path(os.path.normpath(place.parent / name))
                if target in seen or target.is_absolute():
                    continue
                if target in given:
                    seen.add(target)
                    waiting.append((target, given[target], self._files["files", str(target)]))
                elif os.path.isfile(beside := source.parent / name):  # noqa: PTH113
                    message = f"{self._shown(source)} imports @{name}, which the agent would lack."
                    fix = f'Give it under "files", as {{{target}: {self._shown(beside)}}}.'
                    if ".." in target.parts:
                        fix = 'Import it by a name without "..", and give it under "files".'
                    raise self._fault("instructions", message, fix)

    def _add_to_workspace(self, target: Path, source: Path) -> None:
        if not target.parts or ".git" in (part.lower() for part in target.parts):
            raise self._fault("files", f'"{target}" cannot be the name of a workspace\'s file.')
        others = [Path(name) for name in self._settings.files]
        if self._settings.instructions not in (None, NO_INSTRUCTIONS):
            others.append(Path(self._support.instruction_files[0]))
        if others.count(target) > 1 or any(other in target.parents for other in others):
            raise self._fault("files", f'"{target}" clashes with another file that it is given.')
        self._add("files", target.as_posix(), source)

    def _add_skill(self, folder: Path) -> tuple[str, str]:
        """Adds a skill's files, and returns its name and description."""
        folder = folder.parent if folder.name == SKILL_FILE else folder
        if not (folder / SKILL_FILE).is_file():
            raise self._fault("skills", f"{self._shown(folder)} is no folder with a {SKILL_FILE}.")
        shown = self._shown(folder / SKILL_FILE)
        try:
            about = _front_matter(self._content("skills", folder / SKILL_FILE))
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 2 if error.problem_mark else 1
            cause = f"its front matter is not YAML: {error.problem}."
            if "mapping values" in cause:
                cause = 'its front matter has ": " inside a value, which YAML takes for a key.'
            raise bad_file(shown, cause, line, "Put the value in quotes.") from error
        except yaml.YAMLError as error:
            raise bad_file(shown, "its front matter has a control character.", 1) from error
        name, description = about.get("name"), about.get("description")
        if not (isinstance(name, str) and is_name(name) and isinstance(description, str)):
            message = 'must open with YAML between two lines of "---" that gives a "description", '
            message += 'and a "name" of letters, digits and "-".'
            raise bad_file(shown, message, 1)
        if ("skills", f"{name}/{SKILL_FILE}") in self._files:
            raise self._fault("skills", f'two skills are named "{name}".', "Keep one.")
        for inner, path in self._folder("skills", folder):
            self._add("skills", f"{name}/{inner}", path)
        return name, description

    def _add_servers(self, path: Path) -> list[McpServer]:
        shown = self._shown(path)
        servers = [
            replace(
                server,
                command=server.command and self._carried(server.command, path, is_program=True),
                args=[self._carried(arg, path, flag) for flag, arg in with_flags(server.args)],
                env={key: self._carried(value, path, key) for key, value in server.env.items()},
            )
            for server in read_servers(self._content("mcp", path), shown)
        ]
        for server in servers:
            try:
                split_host(_filled(server.url or "localhost"))
            except ValueError:
                raise bad_file(shown, f'the "url" of {server.name} names no host.') from None
        self._keep("mcp", "", self._masker.file(servers))
        return servers

    def _carried(self, word: str, mcp_file: Path, key: str = "", is_program: bool = False) -> str:
        """Adds the lab's file or folder that a server's word names, since agents see no lab."""
        lab, places = self._lab, (mcp_file.parent / word, self._lab.root / word)
        looks_like_a_path = "/" in word or ("." in word and not is_program)
        found = next(filter(os.path.exists, places), None) if looks_like_a_path else None
        path = Path(os.path.normpath(found or "/"))
        holders = [mcp_file.parent, lab.root] if not os.path.isabs(word) else [lab.root]  # noqa: PTH117
        if word == "." or not any(holder in path.parents for holder in holders):
            return word
        # A login must not be kept, and a virtual environment works only where it was made.
        if SECRET_WORD.search(key) or any((up / "pyvenv.cfg").exists() for up in path.parents[:2]):
            return str(path)
        if path.is_relative_to(lab.bundles) or path.is_relative_to(lab.runs):
            raise self._fault("mcp", f"{self._shown(path)} is among the tasks' answers.")
        inside = self._folder("mcp", path) if path.is_dir() else [("", path)]
        for inner, file in inside:
            if file == mcp_file or is_a_login(file):
                fix = 'Move it, or give its secrets under "env".'
                raise self._fault("mcp", f"{self._shown(file)} would be kept and published.", fix)
            self._add("mcp_program", Path(path.name, inner).as_posix(), file)
        return CARRIED + path.name

    def _folder(self, key: str, folder: Path) -> Iterator[tuple[str, Path]]:
        """Yields a folder's files by relative name, with those in the folders that it links to."""
        waiting, entries = [(folder, [folder.resolve()])], 0
        while waiting:
            top, above = waiting.pop()
            for path in top.rglob("*"):
                if (entries := entries + 1) > 10 * MAX_VARIANT_FILES:
                    raise self._too_large(key, folder)
                if path.is_symlink() and not _is_left_out(path.relative_to(folder)):
                    target = self._followed(key, path, [*above, path.parent.resolve()])
                    if target.is_dir():
                        waiting.append((path, [*above, target]))
            for path in files_under(top).values():
                if not _is_left_out(name := path.relative_to(folder)):
                    yield name.as_posix(), path

    def _followed(self, key: str, link: Path, above: Sequence[Path]) -> Path:
        """Returns where a link leads, unless that is back to a folder above it or to answers."""
        target = Path(os.path.realpath(link))
        if any(folder.is_relative_to(target) for folder in above):
            raise self._fault(key, f"{self._shown(link)} links to a folder that holds it.")
        for answers in (self._lab.bundles.resolve(), self._lab.runs.resolve()):
            reaches = target.is_relative_to(answers) or answers.is_relative_to(target)
            if reaches and not target.is_relative_to(above[0]):
                raise self._fault(key, f"{self._shown(link)} links to the tasks' answers.")
        return target

    def _add(self, setting: VariantSetting, name: str, path: Path) -> None:
        key = setting.removesuffix("_program")
        content, earlier = self._content(key, path), self._files.get((setting, name))
        if setting == "skills" and path.name == SKILL_FILE:
            content = content.removeprefix(codecs.BOM_UTF8)  # Codex would not load it.
        if earlier and self._contents[earlier.sha256] != content:
            raise self._fault(key, f'two different files are named "{name}".', "Rename one.")
        if not name.isprintable():
            raise self._fault(key, f"{name!a} is not a printable name.")
        if setting == "instructions" and not is_text(content):
            raise self._fault(key, f"{self._shown(path)} is not UTF-8 text.")
        self._room -= len(content)
        self._keep(setting, name, content, setting != "instructions" and os.access(path, os.X_OK))

    def _keep(self, setting: VariantSetting, name: str, content: bytes, runs: bool = False) -> None:
        file = GivenFile(
            setting=setting, name=name, sha256=sha256(content).hexdigest(), executable=runs
        )
        self._files[setting, name], self._contents[file.sha256] = file, content

    def _content(self, key: str, path: Path) -> bytes:
        if not os.path.isfile(path):  # noqa: PTH113 (a name may be too long for a Path)
            fix = "Paths start at the lab's root."
            with suppress(OSError):
                hint = did_you_mean(
                    path.name, {each.name for each in path.parent.iterdir()} - {path.name}
                )
                fix = hint if hint.startswith("Did") else fix
            raise self._fault(key, f"{self._shown(path)} is not a file.", fix)
        try:
            with path.open("rb") as file:
                content = file.read(self._room + 1)
        except OSError as error:
            message = f"{self._shown(path)} cannot be read: {error.strerror}."
            raise self._fault(key, message) from error
        if len(content) > self._room or len(self._files) >= MAX_VARIANT_FILES:
            raise self._too_large(key, path)
        return content

    def _path(self, source: str) -> Path:
        return self._lab.root / os.path.expanduser(source)  # noqa: PTH111 (never raises)

    def _shown(self, path: Path) -> str:
        return self._lab.relative(path) if path.is_relative_to(self._lab.root) else str(path)

    def _too_large(self, key: str, path: Path) -> BadInput:
        limit = f"16 MiB in {MAX_VARIANT_FILES:,} files"
        return self._fault(key, f"with {self._shown(path)}, it is past the limit of {limit}.")

    def _fault(self, key: str, message: str, fix: str | None = None) -> BadInput:
        document = read_yaml(self._lab.root / SETTINGS_FILE, SETTINGS_FILE)
        place = ("harnesses", self._name, key)
        return BadInput(problems=[document.problem(place, f"{'.'.join(place)}: {message}", fix)])


def _front_matter(content: bytes) -> dict[str, object]:
    """Returns the fields that a SKILL.md opens with. Raises YAMLError if they are no YAML."""
    with suppress(RecursionError):
        found = FRONT_MATTER.match(content.decode(errors="replace"))
        if found and isinstance(about := yaml.load(found[1], yaml.BaseLoader), dict):
            return about
    return {}


def _skill_name(root: Path, file: Path) -> str | None:
    """Returns the name that a workspace's SKILL.md gives, even if the rest of it is no YAML."""
    content = read_inside(root, str(file), MAX_VARIANT_BYTES) or b""
    about = FRONT_MATTER.match(content.decode(errors="replace"))
    named = about and re.search(r"(?m)^name:\s*[\"']?([\w.-]+)", about[1])
    return named[1] if named else None


def without_comments(text: str) -> str:
    """Returns Markdown without its comments. A `<!--` in code, or never closed, opens none."""
    return _CODE_OR_COMMENT.sub(lambda found: found[1] or "\n", text)


def _is_left_out(name: Path) -> bool:
    return ".git" in name.parts or name.name == ".env" or name.name.startswith(".env.")


def is_a_login(path: Path) -> bool:
    """Says whether a file's name suggests that it holds a secret, and is no code or prose."""
    if path.suffix in (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".md"):
        return False
    return bool(SECRET_WORD.search(path.name) or re.search(r"\.(env|pem|netrc)\b", path.name))


def is_text(content: bytes) -> bool:
    return b"\0" not in content and content.decode(errors="ignore").encode() == content
