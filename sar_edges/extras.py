"""Telling a user how to install a package that one of the extras brings."""

import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from sar_edges.errors import MissingExtraError


def requirements() -> dict[str, dict[str, str]]:
    """Each extra's requirements by package name, as installed. The plain install's extra is ""."""
    from importlib.metadata import distributions

    found: dict[str, dict[str, str]] = {}
    for installed in distributions(name="sar-edges"):
        for line in installed.requires or []:
            extra = re.search(r"extra == .(\w+)", line)
            package = re.split(r"[^\w-]", line)[0].replace("-", "_")
            found.setdefault(extra[1] if extra else "", {})[package] = line.split(";")[0].strip()
    return found


@contextmanager
def explaining_extras() -> Iterator[None]:
    """Turn the failed import of an extra's package into an error that gives the install line."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").split(".")[0]
        for extra, packages in requirements().items():
            if extra and package in packages:
                # The packages are named, since no index holds sar-edges and its source may be gone.
                line = shlex.join([sys.executable, "-m", "pip", "install", *packages.values()])
                raise MissingExtraError(
                    f"this needs {package}, which comes with the extra sar-edges[{extra}]. "
                    f"To install that extra, run: {line}"
                ) from None
        raise
