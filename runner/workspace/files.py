"""The runner's folders outside a lab, and file operations that no link can lead astray."""

import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from platformdirs import user_cache_path

from runner.records.errors import CannotRun

_PLAIN_FOLDER = stat.S_IFDIR | 0o755


def cache_root() -> Path:
    root = Path(os.environ.get("EVALLAB_CACHE") or user_cache_path("evallab")).resolve()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    return root


def cache_folder(name: str) -> Path:
    folder = cache_root() / name
    folder.mkdir(exist_ok=True)
    return folder


def work_root() -> Path:
    """Makes and returns the folder that holds the workspaces in use.

    It is not under the home, where tools that look upwards would find the user's own settings.
    Its name is fixed because a prepared workspace only works at the path where it was made.
    """
    root = Path(tempfile.gettempdir()).resolve() / f"evallab-{os.getuid()}"
    root.mkdir(mode=0o700, exist_ok=True)
    if root.is_symlink() or root.stat().st_uid != os.getuid():
        raise CannotRun(f"{root} belongs to someone else. Set TMPDIR to a folder of your own.")
    return root


def kept_workspaces() -> Path:
    return work_root() / "kept"


def walk(
    root: Path, descend: Callable[[str], bool] = lambda _: True
) -> Iterator[tuple[str, os.stat_result]]:
    """Yields each relative path under `root` with its status, a folder before what is in it."""
    waiting = [""]
    while waiting:
        prefix = waiting.pop()
        with os.scandir(f"{root}/{prefix}") as listing:
            entries = list(listing)
        for entry in entries:
            name, status = prefix + entry.name, entry.stat(follow_symlinks=False)
            yield name, status
            if stat.S_ISDIR(status.st_mode) and descend(name):
                if status.st_mode & stat.S_IRWXU != stat.S_IRWXU:
                    Path(entry.path).chmod(status.st_mode | stat.S_IRWXU)
                waiting.append(name + "/")


def is_content(status: os.stat_result) -> bool:
    """Says whether git can hold it: a file or a link, but no folder, pipe or socket."""
    return stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)


def copy_entry(source: str, target: str, status: os.stat_result) -> None:
    """Copies a file, a link, or a folder without its content. Paths are text, which is quicker."""
    if stat.S_ISDIR(status.st_mode):
        os.mkdir(target)  # noqa: PTH102
        os.chmod(target, status.st_mode | stat.S_IRWXU)  # noqa: PTH101
    elif stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(source), target)  # noqa: PTH115, PTH211
    elif stat.S_ISREG(status.st_mode):
        shutil.copyfile(source, target)
        os.chmod(target, status.st_mode)  # noqa: PTH101
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def size_of(folder: Path) -> int:
    return sum(status.st_size for _, status in walk(folder))


def remove(path: Path) -> None:
    """Removes a file, a link or a whole folder, if it is there, even a read-only one."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        # Read-only folders, or nesting deeper than a path can name.
        subprocess.run(["chmod", "-R", "u+rwx", path], capture_output=True)
        subprocess.run(["rm", "-rf", path], capture_output=True)
        if path.exists():
            raise


def empty_folder(folder: Path) -> None:
    """Leaves an empty folder there. A plain one is reused: removing it can outlast a trial."""
    try:
        if folder.lstat().st_mode == _PLAIN_FOLDER:
            for entry in folder.iterdir():
                remove(entry)
            return
    except FileNotFoundError:
        pass
    remove(folder)
    folder.mkdir()


def clear_way(root: Path, name: str) -> Path:
    """Frees the path `name` under `root` for a new file, replacing any link on the way to it."""
    path = root
    for part in Path(name).parent.parts:
        path /= part
        if path.is_symlink() or not path.is_dir():
            empty_folder(path)
    remove(root / name)
    return root / name


def lay_over(root: Path, files: Mapping[str, Path]) -> None:
    """Copies files to their relative paths under `root`, replacing what is there."""
    for name, source in files.items():
        place = clear_way(root, name)
        shutil.copyfile(source, place)
        if source.stat().st_mode & stat.S_IXUSR:
            place.chmod(0o755)


def write_files(root: Path, files: Mapping[str, tuple[bytes, bool]]) -> None:
    """Writes files under `root`, each given with whether it is executable, over what is there."""
    for name, (content, executable) in files.items():
        place = clear_way(root, name)
        place.write_bytes(content)
        place.chmod(0o755 if executable else 0o644)


def is_file_inside(root: Path, name: str) -> bool:
    """Says whether there is a file or a link at `name`, with no link on the way to it."""
    path = root / name
    is_direct = os.path.realpath(path.parent) == str(path.parent)
    return is_direct and (path.is_symlink() or path.is_file())


def read_inside(root: Path, name: str, limit: int) -> bytes | None:
    """Reads a plain file that is truly under `root` and within `limit` bytes, or returns None."""
    path = Path(os.path.realpath(root / name))
    if not path.is_relative_to(root) or not path.is_file() or path.stat().st_size > limit:
        return None
    path.chmod(path.stat().st_mode | stat.S_IRUSR)
    return path.read_bytes()
