"""Giving each scene an output of its own, the same one in every run."""

import hashlib
import os
import re
from collections import Counter
from pathlib import Path

from sar_edges.batch.records import Record, read_record
from sar_edges.names import folded
from sar_edges.scenes import is_remote, scene_stem

_MAX_STEM_BYTES = 200  # leaves room for the suffixes within the usual 255


def source_id(source: str) -> str:
    """What a record calls a scene: its path, or a digest of an address, which may hold a secret."""
    return f"sha256:{_digest(source)}" if is_remote(source) else source


def belongs_to_another(record: Record | None, source: str) -> bool:
    """Whether an output is another scene's. If that scene is gone, this may be it, moved."""
    if record is None or record.source == source_id(source):
        return False
    return record.source.startswith("sha256:") or os.path.exists(record.source)


def name_outputs(sources: list[str], folder: Path, suffix: str) -> list[Path]:
    """`<stem><suffix>` for each, with a digest of the path added where the stem is not its own."""
    stems = [_stem(source) for source in sources]
    uses = Counter(map(folded, stems))
    outputs = []
    for source, stem in zip(sources, stems, strict=True):
        plain, marked = (
            folder / f"{stem}{suffix}",
            folder / f"{stem}-{_digest(source)[:10]}{suffix}",
        )
        record = read_record(plain)
        if record is None or record.source != source_id(source):
            contested = uses[folded(stem)] > 1 or belongs_to_another(record, source)
            plain = marked if contested or read_record(marked) else plain
        outputs.append(plain)
    return outputs


def scratch_key(output: Path) -> str:
    """The key of the scratch folder that any run takes to write this output."""
    return _digest(folded(output.name))[:16]


def _stem(source: str) -> str:
    stem = re.sub(r"[\x00-\x1f]", "_", scene_stem(source)).lstrip(".") or "scene"
    while len(os.fsencode(stem)) > _MAX_STEM_BYTES:
        stem = stem[: min(len(stem) - 1, _MAX_STEM_BYTES)]
    return stem


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()
