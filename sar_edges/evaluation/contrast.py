"""F at 3 pixels on speckled test patterns, by sensor and by the contrast across the edges."""

from dataclasses import dataclass

import numpy as np
import torch

from sar_edges.evaluation.matching import count_matches
from sar_edges.evaluation.repeatability import INSIDE, TOLERANCE, Ridges
from sar_edges.evaluation.scores import summarise
from sar_edges.evaluation.targets import make_targets, outline
from sar_edges.simulation.speckle import add_speckle
from sar_edges.speckle import SENSORS

CONTRASTS_DB = (1, 2, 3, 4, 6)
# Looks, and the spectra that the patterns take in turn.
PRODUCTS = {
    "IW SLC": (1.0, ("iw1", "iw2", "iw3")),
    "IW GRD": (4.4, ("iw-grd",)),
    "30 looks": (30.0, ("white",)),
}
# The thresholds keep these multiples of the true number of edge pixels. Being ranks, they favour
# no detector's range of values.
KEPT_MULTIPLES = np.geomspace(8, 0.2, 60)


@dataclass(frozen=True)
class ContrastTest:
    """Patterns of levels, their edges, and for each product the speckle that covers them."""

    levels: np.ndarray
    truths: np.ndarray
    speckle: dict[str, np.ndarray]

    @classmethod
    def make(cls, each: int = 3, seed: int = 0) -> "ContrastTest":
        """`each` patterns of every kind. The same seed gives the same test on any device."""
        levels = make_targets(each, seed)
        generator, flat = torch.Generator().manual_seed(seed), torch.ones(levels.shape[1:])
        speckle = {}
        for product, (looks, sensors) in PRODUCTS.items():
            spectra = [
                SENSORS[sensors[i * len(sensors) // len(levels)]] for i in range(len(levels))
            ]
            draws = [add_speckle(flat, looks, spectrum, generator) for spectrum in spectra]
            speckle[product] = torch.stack(draws).numpy()
        return cls(levels, np.array([outline(pattern)[INSIDE] for pattern in levels]), speckle)

    def amplitudes(self, product: str, contrast_db: float) -> np.ndarray:
        """The scenes of one cell of the table."""
        return (10 ** (self.levels * contrast_db / 20) * self.speckle[product]).astype(np.float32)

    def best_f(self, ridges: Ridges, product: str, contrast_db: float) -> float:
        """F of the pooled counts at the one threshold that suits this cell best."""
        maps = np.array([ridges(scene)[INSIDE] for scene in self.amplitudes(product, contrast_db)])
        multiples = KEPT_MULTIPLES
        for _ in range(2):
            thresholds = np.quantile(maps, 1 - multiples * self.truths.mean())
            thresholds = np.maximum(thresholds, np.finfo(np.float32).tiny)
            counts = [
                count_matches(strength, [truth], TOLERANCE, thresholds)
                for strength, truth in zip(maps, self.truths, strict=True)
            ]
            best = summarise(np.array(counts), thresholds)
            # Near F = 1 the peak is narrower than a step of 6%, so look again round it.
            at = np.abs(thresholds - best.ods_threshold).argmin()
            most, fewest = multiples.take([at - 1, at + 1], mode="clip")
            multiples = np.geomspace(most, fewest, 25)
        return best.ods
