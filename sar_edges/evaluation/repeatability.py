"""Repeatability: how far a detector draws the same edges on different dates of the same ground."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np

from sar_edges.errors import InputError, UsageError
from sar_edges.evaluation.matching import match_pixels
from sar_edges.evaluation.morphology import thin

RIM = 8  # pixels left out along the border
TOLERANCE = 3.0  # pixels
EDGE_SHARE = 0.03
INSIDE = (slice(RIM, -RIM), slice(RIM, -RIM))

Ridges = Callable[[np.ndarray], np.ndarray]  # from amplitude to suppressed strength


def repeatability(ridges: Ridges, dates: Sequence[np.ndarray]) -> float:
    """The share of edge pixels matched one to one within 3 pixels, over all pairs of dates."""
    maps = [strongest_edges(ridges(date)[INSIDE], EDGE_SHARE) for date in dates]
    # A map with too few ridges to fill its share is not rewarded for it: the gap counts as missed.
    wanted = round(EDGE_SHARE * maps[0].size)
    shares = [
        2 * len(match_pixels(*pair, TOLERANCE)) / sum(max(each.sum(), wanted) for each in pair)
        for pair in combinations(maps, 2)
    ]
    return float(np.mean(shares))


def strongest_edges(ridges: np.ndarray, share: float) -> np.ndarray:
    """Threshold so that `share` of the pixels remain after thinning, or all that can."""
    levels = np.unique(ridges[ridges > 0])[::-1].tolist() or [np.inf]
    wanted = round(share * ridges.size)
    index = bisect_left(levels, wanted, key=lambda level: int(thin(ridges >= level).sum()))
    return thin(ridges >= levels[min(index, len(levels) - 1)])


def read_stacks(folder: Path) -> dict[str, list[np.ndarray]]:
    """The amplitudes of each stack of co-registered dates: `name_1.npy`, `name_2.npy`..."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder of co-registered dates")
    files = defaultdict(list)
    for path in sorted(folder.iterdir()):
        if found := re.fullmatch(r"([^.].*)_\d+\.npy", path.name, re.IGNORECASE):
            files[found[1]].append(path)
    stacks = {name: _read_dates(paths) for name, paths in files.items() if len(paths) > 1}
    if not stacks:
        raise InputError(f"{folder} holds no stack; name its dates name_1.npy, name_2.npy...")
    return stacks


def _read_dates(paths: list[Path]) -> list[np.ndarray]:
    dates = [_read_amplitude(path) for path in paths]
    for path, date in zip(paths, dates, strict=True):
        if date.shape != dates[0].shape:
            raise InputError(
                f"{path} has shape {date.shape} and {paths[0].name} has {dates[0].shape}; "
                "co-register the dates onto one grid"
            )
    return dates


def _read_amplitude(path: Path) -> np.ndarray:
    try:
        image = np.load(path, mmap_mode="r")
        amplitude = np.array(np.abs(image) if np.iscomplexobj(image) else image, np.float32)
    except (ValueError, TypeError, EOFError) as error:
        raise InputError(f"{path} is not a NumPy array of numbers: {error}") from error
    if amplitude.ndim != 2 or min(amplitude.shape) < 4 * RIM:
        raise InputError(f"{path} has shape {amplitude.shape}; a date is 2-D, {4 * RIM} px or more")
    if not (np.isfinite(amplitude) & (amplitude >= 0)).all():
        raise InputError(f"{path} has negative or missing values; give amplitude without gaps")
    return amplitude
