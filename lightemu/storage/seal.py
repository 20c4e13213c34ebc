"""Finding damage in a saved file's bytes, before HDF5 can hang on it."""

import mmap
import re
import struct
import zlib
from pathlib import Path

SEAL = b"\nlightemu crc32 %08x\n"  # follows the netCDF content, where HDF5 does not look
_SEAL_SIZE = len(SEAL % 0)
_HEAP = re.compile(rb"GCOL\x01\0\0\0")
_HEAP_HEADER = 16  # bytes, of a heap and of each object in it


def seal(content: bytes | memoryview) -> bytes:
    return SEAL % zlib.crc32(content)


def check_bytes(file: Path) -> bool:
    """Whether the file ends in a seal. Damage that can be seen from the bytes is a `ValueError`."""
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        ending = content[-_SEAL_SIZE:]
        if not ending.startswith(SEAL.partition(b"%")[0]):
            for start in [found.start() for found in _HEAP.finditer(content)]:
                _check_heap(content, start)
            return False
        with memoryview(content)[:-_SEAL_SIZE] as sealed:
            if seal(sealed) != ending:
                raise ValueError("its checksum does not match")
        return True


def _check_heap(content: mmap.mmap, start: int) -> None:
    """HDF5 keeps text in "global heaps", and loops for ever on one whose objects do not fill it."""
    end = start + int.from_bytes(content[start + 8 : start + _HEAP_HEADER], "little")
    position = start + _HEAP_HEADER
    while position + _HEAP_HEADER <= end <= len(content):
        index, size = struct.unpack_from("<H6xQ", content, position)
        if index == 0 and position + size != end:  # Object 0 is the free space at the end.
            break
        position += _HEAP_HEADER + (size + 7) // 8 * 8 if index else size
    if not 0 <= end - position < _HEAP_HEADER:
        raise ValueError("a block of its text is broken")
