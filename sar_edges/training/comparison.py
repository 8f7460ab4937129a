"""Scoring detectors alike, and setting the results beside the published ones."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import sar_edges
from sar_edges.detection.thinning import suppress
from sar_edges.errors import UsageError
from sar_edges.evaluation import plots, tables
from sar_edges.evaluation.benchmark import Protocol
from sar_edges.evaluation.contrast import ContrastTest
from sar_edges.evaluation.detectors import BASELINE_ALPHAS, Detector
from sar_edges.evaluation.images import ImageSet, read_scene
from sar_edges.evaluation.measures import measure_contrast, measure_repeatability, measure_scores
from sar_edges.evaluation.repeatability import EDGE_SHARE, strongest_edges
from sar_edges.evaluation.report import FORMAT_VERSION
from sar_edges.files import atomic_output
from sar_edges.models.metadata import model_info
from sar_edges.models.multiscale import PAPER_SCALES
from sar_edges.models.spec import DEFAULT_ALPHA
from sar_edges.scenes import ReadOptions, scene_stem
from sar_edges.training.comparison_runs import WEIGHTS, read_conditions

MAX_SCENE_PIXELS = 2048 * 2048
# ODS, OIS and AP on BSDS500: the msmsfnet paper's tables 4 and 2, and the BAN paper's table 5.
PUBLISHED = {
    "gr α=4": (0.589, 0.615, 0.479),
    "gr-hed": (0.695, 0.711, 0.716),
    "gr-rcf": (0.693, 0.708, 0.708),
    "gr-bdcn": (0.694, 0.710, 0.715),
    "gr-cats": (0.695, 0.711, 0.722),
    "gr-dexined": (0.697, 0.714, 0.709),
    "gr-msmsfnet": (0.700, 0.717, 0.724),
    "msmsfnet multi-scale": (0.823, 0.840, 0.858),
    "ban": (0.810, 0.827, 0.862),
    "ban multi-scale": (0.816, 0.834, 0.870),
}
CONDITIONS = (
    "The published networks are full-size, were trained for many epochs (the GR- forms on BSDS500 "
    "and VOC Context, BAN from an ImageNet trunk), and were scored on BSDS500's test split by "
    "another scorer, whose AP is not comparable."
)


class Entry(NamedTuple):
    """A row of the comparison."""

    name: str
    model: str | Path
    alpha: float | None = None
    scales: Sequence[float] = (1,)

    @property
    def is_optical(self) -> bool:
        return model_info(self.model).spec.front_end == "optical"

    @property
    def is_baseline_only(self) -> bool:
        """GR's other scales appear only in the measures on SAR scenes."""
        return self.alpha not in (None, DEFAULT_ALPHA)

    def load(self, device: str) -> Detector:
        loaded = Detector.load(self.model, self.alpha, None, device, self.scales)
        return replace(loaded, name=self.name)


def list_entries(folder: Path, networks: Sequence[str], extra: Sequence[str]) -> list[Entry]:
    """GR, the finished runs among `networks`, and other models; optical ones at both scales."""
    entries = [Entry(f"gr α={alpha}", "gr", alpha) for alpha in BASELINE_ALPHAS]
    runs = [Entry(name, folder / name) for name in networks if (folder / name / WEIGHTS).exists()]
    for entry in runs + [Entry(model, model) for model in dict.fromkeys(extra) if model != "gr"]:
        entries.append(entry)
        if entry.is_optical:
            entries.append(Entry(f"{entry.name} multi-scale", entry.model, scales=PAPER_SCALES))
    return entries


def read_scenes(
    sources: Sequence[str], options: ReadOptions
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The amplitude and validity of the scenes to draw on, by a name fit for their pictures."""
    scenes = {scene_stem(each): read_scene(each, options, MAX_SCENE_PIXELS) for each in sources}
    if len(scenes) < len(set(sources)):
        raise UsageError("two scenes have the same name, and so would their pictures; rename one")
    return scenes


@dataclass
class Comparison:
    """Scores entries, keeping each result in `folder` under a digest of all that decides it."""

    folder: Path
    images: ImageSet
    stacks: dict[str, list[np.ndarray]]
    device: str = "auto"
    results: dict[str, dict[str, Any]] = field(default_factory=dict)

    def add(self, entry: Entry, advance: Callable[[], None] = lambda: None) -> None:
        """Take every measure that suits the entry. `advance` is called after every image."""
        detector, info = entry.load(self.device), model_info(entry.model)
        identity = (_digest([info.path.read_bytes()]), entry.alpha, entry.scales, detector.radius)
        found: dict[str, Any] = {"settings": {"nms_radius": detector.radius}}
        if not entry.is_baseline_only:
            found |= self._kept(
                (*identity, self._images_digest, list(self.images.seeds)),
                lambda: measure_scores(detector, self.images, Protocol(), advance=advance)[
                    entry.name
                ],
            )
        if self.stacks and not entry.is_optical:
            dates = (date.tobytes() for stack in self.stacks.values() for date in stack)
            found["repeatability"] = self._kept(
                (*identity, _digest(dates), list(self.stacks)),
                lambda: measure_repeatability(detector, self.stacks),
            )
        if not entry.is_optical:
            found["contrast"] = self._kept(
                (*identity, "contrast"), lambda: measure_contrast(detector, self._contrast_test)
            )
        self.results[entry.name] = found | {
            "model": asdict(detector.model.spec) | {"parameters": info.parameters},
            "training": read_conditions(info.path.parent),
            "published": dict(
                zip(("ods", "ois", "ap"), PUBLISHED.get(entry.name, ()), strict=False)
            ),
        }

    def write(self) -> str:
        """Write comparison.md, comparison.json and the curves, and give the Markdown."""
        images = self.images
        settings: dict[str, Any] = {
            "data": images.source.name,
            "split": images.split,
            "images": len(images.samples),
        }
        settings |= {"speckle_seeds": len(images.seeds), "tolerance": Protocol.tolerance}
        parts = [f"Settings: {tables.describe(settings)}. {CONDITIONS}"]
        for optical, title, curves in (
            (False, "One look, white speckle", "comparison-curves.png"),
            (True, "Clean photographs", "comparison-curves-optical.png"),
        ):
            group = {
                name: each
                for name, each in self.results.items()
                if "ods" in each and (each["model"]["front_end"] == "optical") == optical
            }
            if group:
                parts.append(tables.published_table(title, group))
                plots.plot_curves(group, self.folder / curves, overwrite=True)
        parts += [tables.repeatability_table(self.results), tables.contrast_table(self.results)]
        text = tables.paragraphs(*parts)
        record = {"format_version": FORMAT_VERSION, "settings": settings, "methods": self.results}
        _write(self.folder / "comparison.json", json.dumps(record))
        _write(self.folder / "comparison.md", text + "\n")
        return text

    def draw(
        self, entries: Sequence[Entry], name: str, amplitude: np.ndarray, valid: np.ndarray
    ) -> None:
        """Draw every SAR detector's strength on a scene, and its edges at an equal density."""
        grey = {name: _stretched(amplitude, valid, 98)}
        strengths, edges = dict(grey), dict(grey)
        for entry in entries:
            if not (entry.is_optical or entry.is_baseline_only):
                detector = entry.load(self.device)
                strength = detector.maps(amplitude[None], valid)[-1]
                strengths[entry.name] = 1 - _stretched(strength, valid, 99.9)
                ridges = suppress(strength, detector.radius) * valid
                edges[entry.name] = ~strongest_edges(ridges, EDGE_SHARE * valid.mean())
        for kind, panels in (("strength", strengths), ("edges", edges)):
            plots.plot_panels(panels, self.folder / f"comparison-{name}-{kind}.png", overwrite=True)

    @cached_property
    def _images_digest(self) -> str:
        files = (file for each in self.images.samples for file in (each.image, each.label) if file)
        return _digest(file.read_bytes() for file in files)

    @cached_property
    def _contrast_test(self) -> ContrastTest:
        return ContrastTest.make()

    def _kept(self, identity: tuple[Any, ...], measure: Callable[[], Any]) -> Any:
        key = _digest([repr((sar_edges.__version__, FORMAT_VERSION, identity)).encode()])
        path = self.folder / "scores" / f"{key}.json"
        if not path.exists():
            _write(path, json.dumps(measure()))
        return json.loads(path.read_bytes())


def _stretched(image: np.ndarray, valid: np.ndarray, percentile: float) -> np.ndarray:
    brightest = np.percentile(image[valid], percentile) if valid.any() else 0
    return np.minimum(image / (brightest or 1), 1)


def _digest(parts: Iterable[bytes]) -> str:
    digest = sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:24]


def _write(path: Path, text: str) -> None:
    with atomic_output(path, overwrite=True) as partial:
        partial.write_text(text, encoding="utf-8")
