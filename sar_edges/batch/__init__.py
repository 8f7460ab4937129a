"""Batches that can be left alone: resumable, safe against crashes, on one machine or a cluster."""

from sar_edges.batch.report import BatchReport, Outcome
from sar_edges.batch.run import detect_batch, segment_batch

__all__ = ["BatchReport", "Outcome", "detect_batch", "segment_batch"]
