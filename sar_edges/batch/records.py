"""What each output of a batch was made from, so that a later run can tell whether it is current."""

import hashlib
import json
import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sar_edges.errors import OutputError
from sar_edges.scenes.vsi import remote_stat

FORMAT_VERSION = 1
HASHED_BYTES = 32 << 20  # a larger input is known by its size and time


@dataclass(frozen=True)
class Record:
    """One output's provenance. It is published first, and holds only if the checksums do."""

    source: str  # as `source_id` gives it
    inputs: list[str]  # a fingerprint of each file read
    model: str  # the weights' checksum
    settings: dict[str, Any]
    checksums: dict[str, str]  # by role: "edges" or "regions", and "strength" if asked for
    tags: dict[str, str]

    def dumps(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **vars(self)})

    def difference(self, wanted: "Record") -> str | None:
        """How this output was made otherwise than `wanted`, if it was."""
        if self.inputs != wanted.inputs:
            return "its input has changed"
        if self.model != wanted.model:
            return "it was made with another model"
        names = sorted(self.settings.keys() | wanted.settings.keys())
        changed = [name for name in names if self.settings.get(name) != wanted.settings.get(name)]
        return f"it was made with other settings ({', '.join(changed)})" if changed else None


def record_path(output: Path) -> Path:
    return output.parent / ".sar-edges" / f"{output.name}.json"


def read_record(output: Path) -> Record | None:
    """An output's record, or None if it has none that can be trusted."""
    try:
        fields = json.loads(record_path(output).read_bytes())
        version = fields["format_version"]
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        return None
    if version != FORMAT_VERSION:
        raise OutputError(
            f"{record_path(output)} has record format {version!r}; "
            "upgrade sar-edges, or write to another folder"
        )
    kinds = {"source": str, "inputs": list, "model": str}
    kinds |= dict.fromkeys(("settings", "checksums", "tags"), dict)
    if all(isinstance(fields.get(name), kind) for name, kind in kinds.items()):
        return Record(**{name: fields[name] for name in kinds})
    return None


def checksum(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(path: str) -> str:
    """Text that changes when an input does."""
    if not os.path.exists(path):
        return str(remote_stat(path))
    status = os.stat(path)
    if os.path.isfile(path) and status.st_size <= HASHED_BYTES:
        return f"{status.st_size} bytes with CRC {zlib.crc32(Path(path).read_bytes()):08x}"
    return f"{status.st_size} bytes at {status.st_mtime_ns}"
