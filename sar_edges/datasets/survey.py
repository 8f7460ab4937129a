"""Looking over a data set's labels before the work: what they show, and whether they hold edges."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sar_edges.datasets.annotations import (
    BRIGHT,
    CLASSES,
    DARK,
    STATE_KIND,
    UnclearKindError,
)
from sar_edges.datasets.labels import Kind, LabelReading
from sar_edges.datasets.sample import Sample
from sar_edges.errors import InputError

ENOUGH = 16  # labels with edges, spread over the set


class Survey(NamedTuple):
    """The samples, which now all read their labels alike, and how that is."""

    samples: list[Sample]
    description: str
    are_outlines: bool


def survey_labels(samples: Sequence[Sample], reading: LabelReading) -> Survey:
    """Settle what the rasters show for a whole set: a mask of one river looks like an edge."""
    if reading.kind is None:
        reading = replace(reading, kind=_common_kind(samples, reading))
    samples = [replace(sample, reading=reading) for sample in samples]
    ways, shares, are_outlines = {}, [], False
    for sample in _spread(samples):
        label = sample.read_label()
        shares.append(float((label.annotations >= 0).mean()))
        if (label.annotations > 0).any():
            moved = ", resampled to the image's grid" if label.was_moved else ""
            ways[sample] = label.read_as + moved
            are_outlines |= label.is_outline
        if len(ways) == ENOUGH:
            break
    if not ways:
        others = ", and nor does any other label" if len(samples) > 1 else ""
        raise InputError(
            f"{samples[0].label} holds no edge over its image{others}. "
            "Check that it is the right file, and that its nodata value is not one of its classes"
        )
    description = " or ".join(dict.fromkeys(ways.values()))
    if (share := sum(shares) / len(shares)) < 0.995:
        description += f"; {1 - share:.0%} of the ground is unlabelled, and is ignored"
    return Survey(samples, description, are_outlines)


def _common_kind(samples: Sequence[Sample], reading: LabelReading) -> Kind | None:
    found: list[tuple[Sample, str]] = []
    doubts = []
    for sample in _spread(samples):
        try:
            label = replace(sample, reading=reading).read_label()
        except UnclearKindError as doubt:
            doubts.append(doubt)
        else:
            found += [(sample, label.read_as)] * bool((label.annotations > 0).any())
        if len(found) + len(doubts) == ENOUGH:
            break
    masks = [sample.label for sample, way in found if way == CLASSES]
    drawings = [sample.label for sample, way in found if way in (BRIGHT, DARK)]
    if len(masks) > len(drawings):
        return "classes"
    if masks:
        raise InputError(
            f"{masks[0]} looks like classes and {drawings[0]} like edges; {STATE_KIND}"
        )
    if len(doubts) >= max(1, len(drawings)):
        raise doubts[0]
    return "edges" if drawings else None


def _spread(samples: Sequence[Sample]) -> list[Sample]:
    """All the samples, in an order whose first few come from all over the set."""
    stride = -(-len(samples) // ENOUGH)
    return [sample for start in range(stride) for sample in samples[start::stride]]
