"""Running a network on the CPU in OpenVINO, without torch.

A network is stored as ONNX graphs that take its weights as named inputs, so the graphs depend only
on its spec. Those of the bundled specs ship beside their weights. Others are exported on their
first run, and kept in the user's cache folder.
"""

import hashlib
import io
import os
import sys
import threading
import zipfile
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import sar_edges
from sar_edges.errors import ModelError, OutputError
from sar_edges.files import atomic_output
from sar_edges.models.eight_bit import quantise
from sar_edges.models.metadata import ModelInfo, bundled_names, model_info, read_tensors
from sar_edges.models.spec import ModelSpec

SUFFIX = ".graphs.zip"
MAX_CACHED = 32
WEIGHT_PREFIX = "model.network."  # before a tensor's name, in the name of its input
FIXED_AFTER = 1_000_000  # input values of one shape that repay compiling for that shape alone
_CONVERTER = "openvino.tools.ovc"


class GraphRuntime:
    """A model's graphs, which any number of threads may run at once."""

    def __init__(self, graphs: dict[str, Any], eight_bit: bool = False) -> None:
        self.eight_bit = eight_bit
        self._graphs, self._lock = graphs, threading.Lock()
        self._idle: dict[tuple[Any, ...], list[Any]] = defaultdict(list)
        self._values_seen: Counter[tuple[Any, ...]] = Counter()

    def run(self, name: str, *inputs: np.ndarray, threads: int = 1) -> list[np.ndarray]:
        """The outputs of one graph. Inputs of any real type but int8 are taken as float32."""
        arrays = [
            np.require(a, a.dtype if a.dtype == np.int8 else np.float32, ["C", "W"]) for a in inputs
        ]
        shapes = tuple(each.shape for each in arrays)
        with self._lock:
            self._values_seen[name, shapes] += sum(each.size for each in arrays)
            # A graph for one shape is a third faster, but takes as long to compile as a large tile.
            fixed = shapes if self._values_seen[name, shapes] >= FIXED_AFTER else ()
            key = (name, fixed, threads)
            if key not in self._idle:
                # Each holds a tile's memory. One more is kept, as a job may run at two scales.
                for old in [other for other in self._idle if other[0] == name and other[1]][:-1]:
                    del self._idle[old], self._values_seen[old[:2]]
            idle = self._idle[key]
            request = idle.pop() if idle else None
        request = request or self._compile(*key)
        outputs = request.infer(arrays, share_inputs=True).to_tuple()
        idle.append(request)
        return list(outputs)

    def fetch(self, output: np.ndarray) -> np.ndarray:
        return output

    def _compile(self, name: str, shapes: tuple[tuple[int, ...], ...], threads: int) -> Any:
        graph = self._graphs[name].clone()
        if shapes:
            graph.reshape({index: list(shape) for index, shape in enumerate(shapes)})
        config = {
            "INFERENCE_PRECISION_HINT": "f32",  # or it would take bf16, front end and all
            "INFERENCE_NUM_THREADS": threads,
            "NUM_STREAMS": 1,
            "ENABLE_CPU_PINNING": False,
        }
        return _core().compile_model(graph, "CPU", config).create_infer_request()


def load_runtime(info: ModelInfo, exact: bool) -> GraphRuntime | None:
    """A weights file in OpenVINO, or None if it cannot be exported. `exact` asks for float32."""
    stored = find_graphs(info.spec)
    if stored is None:
        return None
    tensors = read_tensors(info.path)
    try:
        graphs = {name: read_graph(graph, tensors) for name, graph in stored.items()}
    except (KeyError, ValueError):
        raise ModelError(
            f"the tensors in {info.path} do not fit its metadata; get a fresh copy"
        ) from None
    if eight_bit := info.is_joint and not exact:
        for graph in graphs.values():
            quantise(graph, openvino())
    return GraphRuntime(graphs, eight_bit)


def read_graph(onnx: bytes, tensors: dict[str, np.ndarray]) -> Any:
    """An `openvino.Model`, with constants in place of the inputs that stand for weights."""
    graph = _core().read_model(onnx)
    for parameter in graph.get_parameters():
        if parameter.friendly_name.startswith(WEIGHT_PREFIX):
            tensor = tensors[parameter.friendly_name.removeprefix(WEIGHT_PREFIX)]
            if list(tensor.shape) != list(parameter.shape):
                raise ValueError(parameter.friendly_name)
            parameter.output(0).replace(openvino().op.Constant(tensor).output(0))
            graph.remove_parameter(parameter)
    graph.validate_nodes_and_infer_types()
    return graph


@cache
def openvino() -> Any:
    """The `openvino` package without its converter, whose import would send telemetry."""
    if "openvino" not in sys.modules:
        sys.modules[_CONVERTER] = None  # type: ignore[assignment]
        try:
            import_module("openvino").__getattr__ = _convert_model  # type: ignore[method-assign]
        finally:
            del sys.modules[_CONVERTER]
    return import_module("openvino")


def _convert_model(name: str) -> Any:
    """A program of the user's own still finds `openvino.convert_model`, if it asks for it."""
    if name != "convert_model":
        raise AttributeError(f"module 'openvino' has no attribute {name!r}")
    return import_module(_CONVERTER).convert_model


@cache
def _core() -> Any:
    return openvino().Core()


def cache_folder() -> Path:
    """`$XDG_CACHE_HOME/sar-edges`, by default under `~/.cache`."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "sar-edges")


def find_graphs(spec: ModelSpec) -> dict[str, bytes] | None:
    """A spec's graphs by name, or None if it has none. The cache only saves time, and may fail."""
    for info in map(model_info, bundled_names()):
        if info.spec == spec and (graphs := _unpack(info.path.with_suffix(SUFFIX))):
            return graphs
    path = cache_folder() / f"{_key(spec)}{SUFFIX}"
    if graphs := _unpack(path):
        return graphs

    from sar_edges.models.export import weightless_graphs

    try:
        graphs = weightless_graphs(spec)
    except ModelError:
        return None
    with suppress(OSError, OutputError):
        write_graphs(graphs, path)
        for old in sorted(path.parent.glob("*.graph*"), key=os.path.getmtime)[:-MAX_CACHED]:
            old.unlink()
    return graphs


def write_graphs(graphs: dict[str, bytes], path: Path) -> None:
    """Store graphs in a zip, whose bytes depend on nothing else."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, graph in graphs.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.onnx"), graph, zipfile.ZIP_DEFLATED)
    with atomic_output(path, overwrite=True) as partial:
        partial.write_bytes(packed.getvalue())


def _unpack(path: Path) -> dict[str, bytes]:
    with suppress(Exception), zipfile.ZipFile(path) as archive:  # damage raises errors of any kind
        return {Path(name).stem: archive.read(name) for name in archive.namelist()}
    return {}


def _key(spec: ModelSpec) -> str:
    """A hash of a spec, and of the code that turns it into graphs."""
    digest = hashlib.sha256(f"{sar_edges.__version__}{spec}".encode())
    for path in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:32]
