"""XML from files that users were given: bounded in size, with no entities."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from sar_edges.errors import InputError

MAX_XML_BYTES = 32 * 2**20  # the annotation of a normal product has 1 or 2 MB
MAX_XML_TAGS = 500_000


def parse_xml(name: str, file: IO[bytes]) -> Element:
    """The root of a document, or an error that names it."""
    text = file.read(MAX_XML_BYTES + 1)
    if len(text) > MAX_XML_BYTES or text.count(b"<") > MAX_XML_TAGS:
        raise InputError(
            f"{name} is too large: XML is limited to {MAX_XML_BYTES >> 20} MiB "
            f"and {MAX_XML_TAGS:,} tags"
        )
    try:
        return ElementTree.fromstring(text)
    except DefusedXmlException as error:
        raise InputError(f"{name} declares XML entities, which no real product does") from error
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"{name} is not well-formed XML ({error}); fetch it again") from error


@contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    """Report a missing or senseless value, raised as ValueError, as damage to a named file."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{name} is damaged: {str(error)[:200]}; fetch it again") from error


def text(element: Element, path: str) -> str:
    """The text of an element that must be there."""
    found = (element.findtext(path) or "").strip()
    if not found:
        raise ValueError(f"{path} is missing")
    return found


def numbers(element: Element, path: str, least: float = -1e12, most: float = 1e12) -> np.ndarray:
    """The numbers in an element, each within bounds."""
    words = text(element, path).split()
    try:
        values = np.array(words, float)
    except ValueError:
        raise ValueError(f"{path} is not numeric") from None
    if not (values.min() >= least and values.max() <= most):
        raise ValueError(f"{path} is not between {least:g} and {most:g}")
    return values


def number(element: Element, path: str, least: float = -1e12, most: float = 1e12) -> float:
    """The number in an element, within bounds."""
    return float(numbers(element, path, least, most)[0])
