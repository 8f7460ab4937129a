"""How labels are read, and how several people's annotations become one training label."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

Kind = Literal["edges", "classes"]
Outside = Literal["ignore", "background"]


@dataclass(frozen=True)
class LabelReading:
    """What a label file's content stands for."""

    kind: Kind | None = None  # of a raster: drawn edges, or areas; None goes by its look
    ignore: float | None = None  # a raster's value for unlabelled ground, beside its nodata
    outside: Outside = "ignore"  # the ground away from a vector file's polygons and lines
    layer: str = ""  # of a vector file that has several


DEFAULT_READING = LabelReading()


@dataclass(frozen=True)
class LabelRule(LabelReading):
    """Which pixels are edges. The default is msmsfnet's: three annotators, fewer are ignored."""

    soft: bool = False  # the label is the share of annotators, and nothing is ignored
    votes: int = 3  # annotators that make an edge, where they are stored apart; 0 goes by `share`
    share: float = 0.5  # the share that makes an edge, where one map holds their mean
    weaker: Literal["ignore", "soft", "background"] = "ignore"  # pixels marked by too few

    def apply(self, annotations: np.ndarray) -> np.ndarray:
        """(annotators, H, W) to float32 (H, W) in 0..1, negative where ignored."""
        shares = annotations.mean(axis=0, dtype=np.float32)
        if self.soft:
            return shares
        count = len(annotations)
        enough = (min(self.votes, count) - 0.5) / count if self.votes and count > 1 else self.share
        weaker = {"ignore": -1, "soft": shares, "background": 0}[self.weaker]
        marked = np.where(shares >= enough, 1, weaker)
        return np.where(shares > 0, marked, shares).astype(np.float32)
