"""A deflated member of a zip, inflated from its start and checked against its checksum."""

import io
import struct
import zipfile
from contextlib import ExitStack
from typing import IO, Any

from sar_edges.scenes.chunks import DECODING_THREADS

_PARALLEL_FROM = 8  # threads. Sharing it doubles the work, which pays once one cannot keep up.
_MAX_PARALLEL = 6  # each holds about 40 MB
_PARALLEL_RATIO = 4  # at most: speckle hardly shrinks, and the threads hold what they inflate


def inflated(file: IO[bytes], entry: zipfile.ZipInfo, streams: int, resources: ExitStack) -> Any:
    """A stream of the member's bytes. Its `readinto` fills the buffer, and releases the GIL.

    `streams` is the number of members that are read side by side, and so share the threads.
    """
    member, threads = _AsGzip(file, entry), DECODING_THREADS.get()
    if threads >= _PARALLEL_FROM and entry.file_size < _PARALLEL_RATIO * entry.compress_size:
        import rapidgzip

        count = max(min(threads // 3, _MAX_PARALLEL) // streams, 2)
        return resources.enter_context(rapidgzip.RapidgzipFile(member, count))
    from isal import igzip

    return igzip.IGzipFile(fileobj=member, mode="rb")


class _AsGzip(io.RawIOBase):
    """The member between a gzip header and trailer, which is what both libraries take."""

    def __init__(self, file: IO[bytes], entry: zipfile.ZipInfo) -> None:
        file.seek(entry.header_offset + 26)
        start = file.seek(sum(struct.unpack("<HH", file.read(4))), io.SEEK_CUR)  # past its name
        trailer = struct.pack("<II", entry.CRC, entry.file_size % 2**32)
        header = b"\x1f\x8b\x08" + bytes(7)
        self.parts: list[tuple[Any, int, int]] = [
            (io.BytesIO(header), 0, len(header)),
            (file, start, entry.compress_size),
            (io.BytesIO(trailer), 0, len(trailer)),
        ]
        self.position, self.size = 0, sum(size for _, _, size in self.parts)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        rest, offset, first = memoryview(buffer), self.position, self.position
        for part, start, size in self.parts:
            if 0 <= offset < size:
                part.seek(start + offset)
                count = part.readinto(rest[: size - offset])
                rest, offset, self.position = rest[count:], offset + count, self.position + count
            offset -= size
        return self.position - first
