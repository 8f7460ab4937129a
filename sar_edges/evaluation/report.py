"""One evaluation: folders of maps and models go in, a report that JSON can hold comes out."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sar_edges.datasets import LabelReading
from sar_edges.datasets.labels import DEFAULT_READING
from sar_edges.datasets.survey import survey_labels
from sar_edges.evaluation import tables
from sar_edges.evaluation.benchmark import Protocol, score_cases
from sar_edges.evaluation.maps import MapFolder, map_cases, pair_truth

if TYPE_CHECKING:  # torch takes seconds to load, and maps need none of it
    from sar_edges.evaluation.detectors import Detector
    from sar_edges.evaluation.images import ImageSet

FORMAT_VERSION = 1


@dataclass
class Report:
    """Gathers each method's results, and the settings that they share."""

    protocol: Protocol = field(default_factory=Protocol)
    jobs: int | None = None
    progress: Callable[[float, float], None] = lambda done, total: None
    settings: dict[str, Any] = field(default_factory=dict)
    methods: dict[str, dict[str, Any]] = field(default_factory=dict)

    def add_maps(
        self,
        folders: Sequence[Path],
        truth: Path,
        split: str = "test",
        *,
        average: bool = False,
        invert: bool = False,
        labels: Path | None = None,
        reading: LabelReading = DEFAULT_READING,
    ) -> None:
        """Score maps, or folders of them. `average` adds their mean, in first place."""
        survey = survey_labels(pair_truth(folders[0], truth, split, labels), reading)
        samples = survey.samples
        opened = {str(folder): MapFolder(folder, samples, invert) for folder in folders}
        cases = map_cases(opened, samples, average)
        scores = score_cases(cases, self.protocol, self.jobs, counter(self.progress, len(samples)))
        settings = {"input": "maps", "nms_radius": self.protocol.nms_radius}
        for name, each in scores.items():
            outline = self.protocol.outline_found(each) if survey.are_outlines else {}
            self.methods[name] = asdict(each) | outline | {"settings": settings}
        self._note_protocol(truth, split, len(samples), survey.description)

    def add_model(
        self,
        detector: "Detector",
        images: "ImageSet",
        *,
        sides: bool = False,
        depth: "Detector | None" = None,
    ) -> None:
        """Score a model on a data set; see `measure_scores`."""
        from sar_edges.evaluation.measures import measure_scores

        images = images.suited_to(detector.is_optical)
        advance = counter(self.progress, len(images.samples) * len(images.draws))
        self.methods |= measure_scores(
            detector,
            images,
            self.protocol,
            sides=sides,
            depth=depth,
            jobs=self.jobs,
            advance=advance,
        )
        self._note_protocol(
            images.source, images.split, len(images.samples), images.survey.description
        )

    def add_measures(
        self, detectors: Sequence["Detector"], stacks: Path | None, contrast_seed: int | None
    ) -> None:
        """Add repeatability if there are stacks, and F by contrast if there is a seed for it."""
        from sar_edges.evaluation.contrast import ContrastTest
        from sar_edges.evaluation.measures import measure_contrast, measure_repeatability
        from sar_edges.evaluation.repeatability import read_stacks

        dates = stacks and read_stacks(stacks)
        test = None if contrast_seed is None else ContrastTest.make(seed=contrast_seed)
        advance = counter(self.progress, len(detectors))
        for detector in detectors:
            found = self.methods.setdefault(detector.name, {})
            found.setdefault("settings", {"nms_radius": detector.radius})
            if dates:
                found["repeatability"] = measure_repeatability(detector, dates)
            if test:
                found["contrast"] = measure_contrast(detector, test)
            advance()
        self.settings |= {"stacks": str(stacks)} if dates else {}
        self.settings |= {"contrast_seed": contrast_seed} if test else {}

    def to_dict(self) -> dict[str, Any]:
        """Everything, with the first method's ODS, OIS and AP at the top."""
        first = next(iter(self.methods.values()))
        return {
            **{key: first[key] for key in ("ods", "ois", "ap", "outline_found") if key in first},
            "format_version": FORMAT_VERSION,
            "settings": self.settings,
            "methods": self.methods,
        }

    def to_text(self) -> str:
        """The settings, then a table for each kind of result."""
        settings = dict(self.settings)
        read_as = settings.pop("truth_read_as", "")
        return tables.paragraphs(
            f"Settings: {tables.describe(settings)}",
            read_as and f"The truth was read as {read_as}.",
            tables.scores_table(self.methods),
            tables.outline_table(self.methods),
            tables.repeatability_table(self.methods),
            tables.contrast_table(self.methods),
        )

    def _note_protocol(self, truth: Path, split: str, images: int, read_as: str) -> None:
        shared = asdict(self.protocol)
        del shared["nms_radius"]  # each method has its own
        del shared["tolerance_pixels" if shared["tolerance_pixels"] is None else "tolerance"]
        self.settings |= {"truth": str(truth), "split": split, "images": images, **shared}
        self.settings["truth_read_as"] = read_as


def counter(progress: Callable[[float, float], None], total: int) -> Callable[[], None]:
    """A function that tells `progress` of one more step each time that it is called."""
    done = iter(range(1, total + 1))
    return lambda: progress(next(done), total)
