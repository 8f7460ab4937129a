"""From paths, folders, globs and list files to scenes."""

import glob
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from sar_edges.batch.records import record_path
from sar_edges.errors import UsageError
from sar_edges.scenes import is_remote, is_scene
from sar_edges.scenes.companions import companions

LIST_SUFFIXES = (".txt", ".lst", ".list")
MAX_SCENES = 1_000_000
MAX_LIST_BYTES = 256 << 20
_PICTURES = (".png", ".jpg", ".jpeg", ".bmp")
_PATTERN = re.compile(r"[*?[]")

Inputs = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass
class Found:
    """Scenes in order, each once, and the strays that lay among them.

    A path, pattern or folder that gives nothing is among the scenes, so that it fails by name.
    """

    scenes: list[str] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)


def is_collection(path: str) -> bool:
    """Whether an input stands for any number of scenes."""
    return _is_list(path) or is_plain_folder(path) or is_pattern(path)


def is_plain_folder(path: str) -> bool:
    return os.path.isdir(path) and not is_scene(os.path.abspath(path))


def is_pattern(path: str) -> bool:
    return bool(_PATTERN.search(path)) and not is_remote(path) and not os.path.lexists(path)


def locate(path: str) -> str:
    """One spelling for each way to write a path. A link to a scene keeps its own name."""
    if is_remote(path):
        return path
    folder, name = os.path.split(path.rstrip(os.sep))
    if name.lower() == "manifest.safe":
        return os.path.realpath(folder)
    return os.path.normpath(os.path.join(os.path.realpath(folder), name))


def find_scenes(inputs: Inputs) -> Found:
    """Expand the inputs. It is an error if not one scene is found."""
    given = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if not all(isinstance(each, str | os.PathLike) for each in given):
        raise UsageError("a batch takes paths; for an array, call sar_edges.detect")
    paths = [_at_home(os.fspath(each)) for each in given]
    found = Found()
    for path in paths:
        for entry in read_list(Path(path)) if _is_list(path) else [path]:
            _expand(entry, found)
            if len(found.scenes) > MAX_SCENES:
                raise UsageError(f"a batch holds at most {MAX_SCENES:,} scenes; split the inputs")
    if not any(why_absent(scene) is None for scene in found.scenes):
        empty = f"{', '.join(paths) or 'the input'} lists no scene"
        first = why_absent(found.scenes[0]) if found.scenes else empty
        raise UsageError(f"{first}{'; nor is any other input found' * (len(found.scenes) > 1)}")
    unique: dict[str, str] = {}
    for scene in found.scenes:
        unique.setdefault(locate(scene), scene)
    return Found(list(unique.values()), found.passed_over)


def why_absent(path: str) -> str | None:
    """Why an entry of `Found.scenes` is no scene, or None if it may be one."""
    if is_plain_folder(path):
        deeper = os.path.join(path, "**")
        return f'the folder {path} holds no scene; to search its subfolders, give "{deeper}"'
    if is_pattern(path):
        return f"no scene matches {path}"
    return None if is_remote(path) or os.path.exists(path) else f"{path} does not exist"


def read_list(path: Path) -> list[str]:
    """The entries of a list file, one a line. Blank lines and # comments are left out."""
    if path.stat().st_size > MAX_LIST_BYTES:
        raise UsageError(
            f"{path} is over {MAX_LIST_BYTES >> 20} MiB, too large for a list; split it"
        )
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8, with one scene a line")
    lines = (line.strip() for line in text.split("\n"))
    entries = list(islice((line for line in lines if line[:1] not in ("", "#")), MAX_SCENES + 1))
    return [_resolve(entry, path) for entry in entries]


def _resolve(entry: str, listing: Path) -> str:
    """A relative entry may count from the list's folder or from the working one."""
    if len(entry) > 2 and entry[0] == entry[-1] and entry[0] in "\"'":
        entry = entry[1:-1]
    entry = _at_home(os.fsdecode(entry.encode()))  # whatever the locale
    if is_remote(entry):
        return entry
    beside = os.path.join(os.path.dirname(listing), entry)
    if not (os.path.exists(entry) or (is_pattern(entry) and _matches(entry))):
        return beside
    if os.path.exists(beside) and os.path.exists(entry) and not os.path.samefile(beside, entry):
        raise UsageError(
            f"{entry} in {listing} is found both beside the list and in the working folder; "
            "give its full path"
        )
    return entry


def _at_home(path: str) -> str:
    return path if os.path.lexists(path) else os.path.expanduser(path)


def _matches(pattern: str) -> list[str]:
    """What a pattern matches. A folder that exists is taken by its name, even one like a[1]."""
    folder = next((str(each) for each in Path(pattern).parents if each.is_dir()), ".")
    if pattern.startswith(folder + os.sep):
        pattern = glob.escape(folder) + pattern[len(folder) :]
    return glob.glob(pattern, recursive=True)


def _is_list(path: str) -> bool:
    return path.lower().endswith(LIST_SUFFIXES) and os.path.isfile(path)


def _expand(path: str, found: Found) -> None:
    if is_plain_folder(path):
        members = [os.path.join(path, name) for name in os.listdir(path) if name[0] != "."]
    elif is_pattern(path):
        members = _outside_products(_matches(path))
    else:
        found.scenes.append(path)
        return
    scenes = {each for each in members if is_scene(each) and not _is_own_output(each)}
    scenes -= companions(scenes)
    # Beside other scenes, pictures are quick looks.
    scenes = {each for each in scenes if not each.lower().endswith(_PICTURES)} or scenes
    found.scenes += sorted(scenes) or [path]
    found.passed_over += sorted(set(members) - scenes)


def _outside_products(matches: list[str]) -> list[str]:
    """A product that a pattern matches is one scene, whatever else matches inside it."""
    products = {Path(each) for each in matches if os.path.isdir(each) and is_scene(each)}
    return [each for each in matches if not products or products.isdisjoint(Path(each).parents)]


def _is_own_output(path: str) -> bool:
    return os.path.exists(record_path(Path(path)))
