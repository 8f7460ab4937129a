"""Writing files so that they appear only when complete.

Work in progress lives in a hidden scratch folder beside the output. Its owner holds a lock that the
system releases when a process dies, which tells a dead run's leftovers from a live run's.
"""

import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from filelock import FileLock, Timeout

from sar_edges.errors import OutputError, UsageError

_SCRATCH = ".sar-edges-partial-"
_FLUSHED_BYTES = 1 << 20  # flushing a smaller file would take longer than making it
# GDAL and SQLite would apply these, left by a replaced file, to the new one.
_SIDECARS = (".aux.xml", ".ovr", "-wal", "-shm", "-journal")


class BusyError(OutputError):
    """A live run holds the scratch folder."""


@contextmanager
def atomic_output(path: str | Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Give a path in a private scratch folder; what is written there becomes `path` on success."""
    path = Path(path)
    if path.parent.name.startswith(_SCRATCH):  # the folder's owner will publish it
        yield path
        return
    with publishing({path: "output"}, overwrite=overwrite) as (partial,):
        yield partial


@contextmanager
def publishing(
    roles: Mapping[Path, str], inputs: Collection[str] = (), *, overwrite: bool
) -> Iterator[dict[Path, str]]:
    """Give a scratch path, with the same role, for each output. All are published on success."""
    for path in roles:
        protect_inputs(path, inputs)
        check_writable(path, overwrite=overwrite)
        _clear_leftovers_once(path.parent)
    with ExitStack() as stack:
        partials = {
            path: stack.enter_context(scratch_folder(path.parent)) / path.name for path in roles
        }
        yield {partials[path]: role for path, role in roles.items()}
        for path in reversed(partials):
            publish(partials[path], path, overwrite=overwrite)


def local_path(output: str | os.PathLike[str]) -> Path:
    """An output's path. Renaming into place needs a file system."""
    if re.match(r"/vsi|\w\w+://", os.fspath(output)) and not os.path.exists(output):
        raise UsageError(
            f"outputs go to a local or mounted disk, not to {output}; upload them after"
        )
    return Path(os.path.expanduser(output))


def protect_inputs(output: Path, inputs: Iterable[str]) -> None:
    """Refuse an output that is an input under any name, or one of a product's own files."""
    if not output.exists():
        return
    for path in inputs:
        if os.path.exists(path) and output.samefile(path):
            raise OutputError(f"{output} is an input, and is never replaced; write elsewhere")
    real = output.resolve()
    for manifest in (folder / "manifest.safe" for folder in real.parents[:3]):
        if manifest.is_file() and os.fsencode(f'/{real.name}"') in manifest.read_bytes():
            raise OutputError(f"{output} is part of {manifest.parent.name}; write elsewhere")


def check_writable(path: Path, *, overwrite: bool) -> None:
    """Refuse a path that must not be replaced."""
    if path.exists() and not path.is_file():
        raise OutputError(f"{path} is not a regular file; give the output another name")
    if os.path.lexists(path) and not overwrite:
        raise _exists(path)


@contextmanager
def scratch_folder(parent: Path, key: str | None = None) -> Iterator[Path]:
    """Give an empty hidden folder in `parent`. Only one live run at a time holds a given `key`."""
    scratch = parent / f"{_SCRATCH}{key or os.urandom(8).hex()}"
    with ExitStack() as stack:
        try:
            parent.mkdir(parents=True, exist_ok=True)
            # Only a sweep can hold a new random name, and only for a moment.
            stack.enter_context(_hold(scratch, wait=not key))
            _remove(scratch)  # what a dead holder of the key left
            scratch.mkdir()
        except OSError as error:
            reason = "it is a file" if parent.is_file() else error.strerror
            raise OutputError(f"cannot write in the folder {parent}: {reason}") from error
        yield scratch


def publish(partial: Path, path: Path, *, overwrite: bool) -> None:
    """Give a finished file its name in one step."""
    if partial.stat().st_size >= _FLUSHED_BYTES:
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
    if not overwrite:
        try:
            os.link(partial, path)  # unlike a rename, this fails if the name was taken meanwhile
        except OSError:  # taken, or a file system without links
            if os.path.lexists(path):
                raise _exists(path) from None
        else:
            partial.unlink()
            return
    elif path.exists():
        _remove_sidecars(path)
    os.replace(partial, path)


def withdraw(path: Path) -> None:
    """Remove an output, and the files that describe it."""
    _remove_sidecars(path)
    path.unlink(missing_ok=True)


def clear_leftovers(folder: Path) -> None:
    """Remove the scratch folders of runs that died."""
    for name in {path.stem for path in folder.glob(f"{_SCRATCH}*")}:
        with suppress(BusyError, OSError), _hold(folder / name):
            pass


# Listing a folder for each file written into it would take quadratic time.
_clear_leftovers_once = lru_cache(clear_leftovers)


@contextmanager
def _hold(scratch: Path, wait: bool = False) -> Iterator[None]:
    """Lock a scratch folder's name, and remove both folder and lock afterwards."""
    lock = FileLock(f"{scratch}.lock")
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        raise BusyError(f"another run is writing this output in {scratch.parent}") from None
    try:
        yield
    finally:
        _remove(scratch)
        with suppress(OSError):
            os.unlink(lock.lock_file)
        lock.release()


def _remove(scratch: Path) -> None:
    try:
        scratch.rmdir()  # the usual case, at a fraction of rmtree's cost
    except FileNotFoundError:
        pass
    except OSError:
        shutil.rmtree(scratch, ignore_errors=True)


def _remove_sidecars(path: Path) -> None:
    for sidecar in filter(os.path.isfile, (f"{path}{suffix}" for suffix in _SIDECARS)):
        os.unlink(sidecar)


def _exists(path: Path) -> OutputError:
    return OutputError(f"{path} exists; pass --overwrite to replace it")
