"""Fetches a task's source into the cache: a git commit, or the archive of a release."""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from configparser import Error as BadConfiguration
from configparser import RawConfigParser
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path, PurePosixPath
from typing import IO

from filelock import FileLock
from platformdirs import site_config_dir, user_config_path

from runner.records.bundles import Bundle
from runner.records.errors import CannotRun
from runner.records.fields import file_sha256
from runner.records.task import Archive
from runner.records.text import last_lines
from runner.workspace.files import cache_folder, clear_way
from runner.workspace.git import GitFailed, git, git_as_user, new_repository

_MAX_ARCHIVE_BYTES = 512 * 1024 * 1024
_TOO_LARGE = "the archive is larger than the limit of 512 MiB"
_MAX_UNPACKED_BYTES = 2 * 1024**3
_MAX_MEMBERS = 200_000


@dataclass(frozen=True)
class _Member:
    path: PurePosixPath
    size: int
    mode: int
    open: Callable[[], IO[bytes] | None]
    link: str | None = None


def check_out(bundle: Bundle, commit: str, folder: Path) -> None:
    """Writes a commit's files into a folder, and nothing of its repository."""
    cached = fetch_commit(bundle, commit)
    with tempfile.TemporaryDirectory() as scratch:
        env = {"GIT_DIR": str(cached), "GIT_WORK_TREE": ".", "GIT_INDEX_FILE": f"{scratch}/index"}
        git(folder, "read-tree", "--reset", "-u", commit, env=env)


def patch_between(bundle: Bundle, before: str, after: str) -> bytes:
    fetch_commit(bundle, before)
    return git(fetch_commit(bundle, after), "diff", "--binary", before, after, "--")


def fetch_commit(bundle: Bundle, commit: str) -> Path:
    """Fetches a commit, if need be, into the task's cached bare repository, and returns that."""
    location = str(bundle.local_repo or bundle.task.repo)
    cached = cache_folder("sources") / f"{sha256(location.encode()).hexdigest()[:24]}.git"
    with FileLock(f"{cached}.lock"):
        if not (cached / "info/attributes").is_file():
            cached.mkdir(exist_ok=True)
            new_repository(cached, bare=True)
        if not _holds(cached, f"refs/pins/{commit}"):
            _fetch_and_pin(cached, location, commit)
    return cached


def cached_archive(archive: Archive) -> Path:
    """Returns a release's archive, downloaded once from the user's indexes. None of it is run."""
    path = cache_folder("sources") / archive.sha256
    with FileLock(f"{path}.lock"):
        if path.is_file() and file_sha256(path) == archive.sha256:
            return path
        seen = []
        download = _download_from_npm if archive.registry == "npm" else _download_from_pypi
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            for candidate in download(archive, Path(scratch)):
                seen.append(file_sha256(candidate))
                if seen[-1] == archive.sha256:
                    return candidate.replace(path)
    release = f"{archive.name} {archive.version}"
    if seen:
        raise CannotRun(f"the sha256 of {release} is {seen[0]}, not the task's {archive.sha256}")
    raise CannotRun(f"{release} was not found. Check its name, the network and your index settings")


def unpack(path: Path, folder: Path) -> None:
    """Unpacks a tar or zip archive into an empty folder, leaving out its one top folder."""
    try:
        if tarfile.is_tarfile(path):
            with tarfile.open(path) as tar:
                _extract(_check_members(_tar_members(tar)), folder)
        else:
            with zipfile.ZipFile(path) as archive:
                _extract(_check_members(_zip_members(archive)), folder)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, KeyError) as error:
        raise CannotRun(f"the archive cannot be read: {error}") from error


def _holds(cached: Path, name: str) -> bool:
    try:
        git(cached, "cat-file", "-e", f"{name}^{{commit}}")
    except GitFailed:
        return False
    return True


def _fetch_and_pin(cached: Path, location: str, commit: str) -> None:
    # Only we write here, under a lock, so these are a killed command's.
    for stale in cached.rglob("*.lock"):
        stale.unlink()
    fetch = ("-c", "gc.auto=0", "fetch", "--quiet", "--no-tags", "--no-recurse-submodules")
    with suppress(GitFailed):
        git_as_user(cached, *fetch, "--depth=1", "--", location, commit)
    if not _holds(cached, commit):
        # Some servers hand out only branches and tags.
        deepen = ["--unshallow"] if (cached / "shallow").exists() else []
        git_as_user(cached, *fetch, *deepen, "--", location, "+refs/*:refs/remote/*")
    if not _holds(cached, commit):
        raise GitFailed(f"{location} has no commit {commit}")
    git(cached, "update-ref", f"refs/pins/{commit}", commit)


def _download_from_npm(archive: Archive, folder: Path) -> Iterator[Path]:
    release = f"{archive.name}@{archive.version}"
    argv = ["npm", "pack", "--ignore-scripts", "--loglevel=error", release]
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise CannotRun(f"npm pack {release} failed:\n{last_lines(done.stderr, 8)}")
    for path in folder.glob("*.tgz"):
        if path.stat().st_size > _MAX_ARCHIVE_BYTES:
            raise CannotRun(_TOO_LARGE)
        yield path


def _download_from_pypi(archive: Archive, folder: Path) -> Iterator[Path]:
    """Downloads and yields each file that may be the release, the likeliest first."""
    from unearth import PackageFinder

    settings = _pip_settings()
    finder = PackageFinder(
        index_urls=settings.get("index-url", "").split(),
        trusted_hosts=settings.get("trusted-host", "").split(),
        ignore_compatibility=True,
    )
    if settings.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        finder.sources.clear()
    else:
        for url in settings.get("extra-index-url", "").split():
            finder.add_index_url(url)
    for place in settings.get("find-links", "").split():
        if "://" in place or Path(place).exists():
            finder.add_find_links(place)
    if certificates := settings.get("cert"):
        os.environ.setdefault("SSL_CERT_FILE", certificates)
    try:
        found = finder.find_matches(f"{archive.name}=={archive.version}", allow_yanked=True)
        links = [package.link for package in found]
        for link in sorted(links, key=lambda link: (archive.sha256 not in link.url, link.is_wheel)):
            # Wheels are many and large: take one only where the index says that it is the one.
            if not link.is_wheel or link.is_file or archive.sha256 in link.url:
                with finder.session.get_stream(link.normalized) as response:
                    response.raise_for_status()
                    yield _save(response.iter_bytes(1 << 16), folder / "download")
    except (CannotRun, OSError):
        raise
    except Exception as error:  # Whichever HTTP library unearth uses.
        raise CannotRun(f"the download failed: {error}") from error


def _pip_settings() -> dict[str, str]:
    """Reads pip's settings as pip does, weakest first, since pip may not be installed."""
    files = [
        *(Path(f, "pip.conf") for f in site_config_dir("pip", multipath=True).split(os.pathsep)),
        Path("/etc/pip.conf"),
        Path.home() / ".pip/pip.conf",
        Path.home() / ".config/pip/pip.conf",
        user_config_path("pip") / "pip.conf",
        Path(sys.prefix, "pip.conf"),
        Path(os.environ.get("PIP_CONFIG_FILE") or os.devnull),
    ]
    parser = RawConfigParser()
    try:
        parser.read([] if os.environ.get("PIP_CONFIG_FILE") == os.devnull else files, "utf-8-sig")
    except (BadConfiguration, UnicodeDecodeError) as error:
        raise CannotRun(f"pip's configuration cannot be read: {error}") from error
    sections = (parser[name] for name in ("global", "install", "download") if name in parser)
    pairs = [pair for section in sections for pair in section.items()]
    pairs += [("index-url", os.environ.get(n, "")) for n in ("UV_INDEX_URL", "UV_DEFAULT_INDEX")]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in pairs if value}


def _save(chunks: Iterator[bytes], path: Path) -> Path:
    with path.open("wb") as file:
        for chunk in chunks:
            file.write(chunk)
            if file.tell() > _MAX_ARCHIVE_BYTES:
                raise CannotRun(_TOO_LARGE)
    return path


def _tar_members(tar: tarfile.TarFile) -> Iterator[_Member]:
    for entry in tar:
        if entry.isfile() or entry.islnk() or entry.issym():
            opened = partial(tar.extractfile, entry)
            link = entry.linkname if entry.issym() else None
            # A hard link is unpacked as a copy.
            size = tar.getmember(entry.linkname).size if entry.islnk() else entry.size
            yield _Member(PurePosixPath(entry.name), size, entry.mode, opened, link)


def _zip_members(archive: zipfile.ZipFile) -> Iterator[_Member]:
    for entry in archive.infolist():
        if not entry.is_dir():
            mode, opened = entry.external_attr >> 16, partial(archive.open, entry)
            yield _Member(PurePosixPath(entry.filename), entry.file_size, mode, opened)


def _check_members(members: Iterable[_Member]) -> list[_Member]:
    found, size = [], 0
    for member in members:
        found.append(member)
        size += member.size
        if len(found) > _MAX_MEMBERS or size > _MAX_UNPACKED_BYTES:
            raise CannotRun(f"the archive unpacks to more than 2 GiB or {_MAX_MEMBERS:,} files")
        if member.path.is_absolute() or ".." in member.path.parts or not member.path.parts:
            raise CannotRun(f'the archive is refused: "{member.path}" is outside it')
    return found


def _extract(members: list[_Member], folder: Path) -> None:
    """Writes the members without leaving the folder. Debian 12's tarfile has no filter for that."""
    tops = {member.path.parts[0] if member.path.parent.parts else None for member in members}
    strip = 1 if len(tops) == 1 and None not in tops else 0
    links = []
    for member in members:
        parts = member.path.parts[strip:]
        if ".git" in map(str.lower, parts):
            continue
        target = clear_way(folder, "/".join(parts))
        if member.link is not None:
            target.symlink_to(member.link)
            links.append(target)
        elif content := member.open():
            with content, target.open("wb") as file:
                shutil.copyfileobj(content, file)
            target.chmod(0o755 if member.mode & 0o100 else 0o644)
    for link in links:
        if not Path(os.path.realpath(link)).is_relative_to(folder):
            name = link.relative_to(folder)
            raise CannotRun(f'the archive is refused: "{name}" links outside it')
