"""The value that stands for white in a picture or a map of labels."""


def full_scale(peak: float) -> int:
    """The least of 1, 255 and 65535 that holds `peak`: a file's type often holds far more."""
    return 1 if peak <= 1 else 255 if peak <= 255 else 65535
