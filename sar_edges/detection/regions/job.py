"""Regions as the product of a job, for one scene or a batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sar_edges.detection.job import JobOptions, Output, Strips
from sar_edges.detection.regions.options import RegionOptions
from sar_edges.outputs.writer import open_destinations
from sar_edges.scenes import Scene
from sar_edges.strip import Strip

if TYPE_CHECKING:
    from sar_edges.detection.plan import Plan


@dataclass(frozen=True)
class RegionJob(JobOptions):
    """All that a user of `segment` chooses, but for the paths."""

    regions: RegionOptions

    product = "regions"
    refused = ("threshold", "false_alarms", "min_length", "min_contrast")

    def write(
        self, scene: Scene, plan: "Plan", strips: Strips, outputs: Sequence[Output]
    ) -> dict[str, int]:
        # Deferred, as a batch's parent process needs no compiled kernels.
        from sar_edges.detection.regions.segmentation import segment_strips
        from sar_edges.outputs.regions.files import RegionFiles

        def seen_by_pictures() -> Iterator[Strip]:
            for strip in strips(strength=True, channels=True, amplitude=files.needs_amplitude):
                if strip.amplitude is not None:
                    files.add_backdrop(strip.amplitude, strip.valid)
                yield strip

        threads = self.settings.threads
        with open_destinations(outputs, scene, threads) as destinations:
            files = RegionFiles(destinations)
            with destinations[0].reporting(), destinations[0].spool() as spool:
                partition = segment_strips(
                    scene, seen_by_pictures(), plan, self.regions, spool, threads
                )
            files.write(partition)
        return {"regions": len(partition)}
