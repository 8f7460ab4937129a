import shlex
import sys
from importlib import metadata
from types import SimpleNamespace

import pytest

from sar_edges.extras import explaining_extras

REQUIRES = ["numpy>=2", 'torch>=2.11; extra == "train"', "huggingface-hub>=1; extra == 'train'"]


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    monkeypatch.setattr(
        metadata, "distributions", lambda name: [SimpleNamespace(requires=REQUIRES)]
    )


def test_a_command_that_needs_an_extra_prints_the_install_line(cli, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "sar_edges.models.export", raising=False)
    run = cli("export", "compact", "-o", tmp_path / "a.onnx")
    assert run.code == 1 and run.err.count("\n") == 1 and "[train]" in run.err
    line = shlex.split(run.err.split("run: ")[1])
    assert line == [sys.executable, "-m", "pip", "install", "torch>=2.11", "huggingface-hub>=1"]


@pytest.mark.parametrize("name", ["numpy", "unheard_of"])
def test_other_failed_imports_are_left_as_they_are(name):
    with pytest.raises(ModuleNotFoundError), explaining_extras():
        raise ModuleNotFoundError(name=name)
