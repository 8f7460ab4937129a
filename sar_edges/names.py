"""Comparing and showing the names of users' files."""

import unicodedata


def folded(name: str) -> str:
    """A name to compare by: some file systems tell neither cases nor spellings of accents apart."""
    return unicodedata.normalize("NFC", name).casefold()


def printable(text: str) -> str:
    """Text with its line breaks, terminal codes and invalid characters escaped."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
