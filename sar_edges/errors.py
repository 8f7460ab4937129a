"""The library's exceptions. Each message names the cause and the way out."""


class SarEdgesError(Exception):
    """Base of every error that the library raises on purpose."""


class UsageError(SarEdgesError, ValueError):
    """An option or argument is wrong, or a local input does not exist."""


class InputError(SarEdgesError):
    """A scene or data set cannot be read."""


class ScaleError(InputError):
    """It cannot be told whether the values are amplitude, intensity or dB."""


class TooLargeError(SarEdgesError, MemoryError):
    """A scene's maps do not fit in memory."""


class MissingExtraError(SarEdgesError, ImportError):
    """The job needs a package that a plain install leaves out."""


class OutputError(SarEdgesError):
    """An output cannot be written, or must not be."""


class ModelError(SarEdgesError):
    """A model is unknown, damaged or unfit for the job."""


class RecipeError(UsageError):
    """A recipe is malformed."""


class TrainingError(SarEdgesError):
    """Training cannot go on."""
