"""What a file of a repository is for, going by its path."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Annotated

from pathspec import GitIgnoreSpec
from pydantic import AfterValidator, ValidationInfo

from runner.records.fields import InnerPath


# ~ Path patterns in `task.yaml`.
def path_patterns(patterns: Iterable[str]) -> GitIgnoreSpec:
    """As in `.gitignore`, with `./` to tie a name to the top of the workspace."""
    return _compiled(tuple(patterns))


@lru_cache(maxsize=256)
def _compiled(patterns: tuple[str, ...]) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(
        pattern[1:] if pattern.startswith("./") else pattern.replace("!./", "!/")
        for pattern in patterns
    )


# ~ Fields that name a file or folder in a task bundle, and may not leave it.
# Left by tools and file managers: they must not change a fingerprint or reach a workspace.
LITTER = {"__pycache__", ".DS_Store", ".pytest_cache", ".ruff_cache", ".mypy_cache", ".git"}


def files_under(folder: Path) -> dict[str, Path]:
    """The files of a bundle's folder, by relative path."""
    return {
        path.relative_to(folder).as_posix(): path
        for path in sorted(folder.rglob("*"))
        if not path.is_dir() and LITTER.isdisjoint(path.relative_to(folder).parts)
    }


def _locate(name: str, bundle: Path) -> Path:
    path = bundle / name
    if not path.exists():
        raise ValueError(f'"{name}" is missing from the bundle')
    if not path.resolve().is_relative_to(bundle.resolve()):
        raise ValueError(f'"{name}" is a link that leaves the bundle')
    return path


def _file(name: str, info: ValidationInfo) -> str:
    if info.context and not _locate(name, info.context).is_file():
        raise ValueError(f'"{name}" must be a file')
    return name


def _folder(name: str, info: ValidationInfo) -> str:
    if not info.context:
        return name
    folder = _locate(name, info.context)
    if not folder.is_dir() or folder.resolve() == info.context.resolve():
        raise ValueError(f'"{name}" must be a folder inside the bundle')
    for link in filter(Path.is_symlink, folder.rglob("*")):
        _file(link.relative_to(info.context).as_posix(), info)
    return name


BundleFile = Annotated[InnerPath, AfterValidator(_file)]
BundleFolder = Annotated[InnerPath, AfterValidator(_folder)]


# ~ What a file of a repository is for, going by its path.
TEST_PATTERNS = [
    *("tests/", "test/", "spec/", "__tests__/", "__snapshots__/", "__mocks__/", "testdata/"),
    *("test_*.py", "*_test.*", "tests.py", "conftest.py", "*_spec.rb"),
    *("*.test.*", "*.spec.*", "test.js", "test.mjs", "test.ts"),
]
_TESTS = path_patterns(TEST_PATTERNS)
_UPKEEP = path_patterns(
    [
        *("*.md", "*.rst", "*.adoc", "./*.txt", "./docs/", "./doc/", "./changelog.d/"),
        *("./CHANGE*", "./HISTORY*", "./NEWS*", "./README*", "./LICEN[CS]E*", "./AUTHORS*"),
        *("./.*", "*.lock", "package-lock.json", "pnpm-lock.yaml"),
    ]
)
_LANGUAGES = {
    suffix: language
    for language, suffixes in {
        "python": ".py .pyi .pyx",
        "javascript": ".js .mjs .cjs .jsx .vue .svelte",
        "typescript": ".ts .mts .cts .tsx",
        "go": ".go",
        "rust": ".rs",
        "ruby": ".rb",
        "java": ".java",
        "c": ".c .h",
        "c++": ".cc .cpp .hpp",
        "php": ".php",
        "shell": ".sh",
    }.items()
    for suffix in suffixes.split()
}


def is_test(path: str) -> bool:
    return _TESTS.match_file(path)


def is_source(path: str) -> bool:
    """Neither a test, nor documentation, a lock file or a tool's settings."""
    return not is_test(path) and not _UPKEEP.match_file(path)


def language_of(path: str) -> str | None:
    return _LANGUAGES.get(PurePosixPath(path).suffix)
