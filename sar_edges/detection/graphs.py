"""ONNX graphs of models, kept in the user's cache folder so that later runs need no torch."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import sar_edges.models
from sar_edges.errors import ModelError, OutputError
from sar_edges.files import atomic_output
from sar_edges.models.metadata import ModelInfo

MAX_GRAPHS = 32
_DIGEST_BYTES = 32


def cache_folder() -> Path:
    """`$XDG_CACHE_HOME/sar-edges`, by default under `~/.cache`."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "sar-edges")


def cached_graph(info: ModelInfo) -> bytes | None:
    """A model's graph, or None if it has none. The cache only saves time, so it may fail."""
    path = cache_folder() / f"{_key(info)}.graph"
    with suppress(OSError):
        stored = path.read_bytes()
        digest, graph = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if digest == hashlib.sha256(graph).digest():
            return graph

    from sar_edges.models.export import to_onnx
    from sar_edges.models.weights import load_model

    model = load_model(info.path)
    try:
        graph = to_onnx(model)
    except ModelError:
        return None
    with suppress(OSError, OutputError):
        with atomic_output(path, overwrite=True) as partial:
            partial.write_bytes(hashlib.sha256(graph).digest() + graph)
        for old in sorted(path.parent.glob("*.graph"), key=os.path.getmtime)[:-MAX_GRAPHS]:
            old.unlink()
    return graph


def _key(info: ModelInfo) -> str:
    """A hash of the weights, and of the code that turns them into a graph."""
    digest = hashlib.sha256(sar_edges.__version__.encode())
    for path in [info.path, *sorted(Path(sar_edges.models.__file__).parent.glob("*.py"))]:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]
