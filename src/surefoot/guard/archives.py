"""Refuses archives that unpack to far more than real data does, before any of it is unpacked."""

import zipfile
from typing import NamedTuple

from surefoot.errors import UsageError


class Packing(NamedTuple):
    """How well a kind of data can be packed."""

    ratio: int
    harmless_bytes: int
    """So much is taken whatever its ratio."""

    def most_bytes(self, packed_bytes: int) -> int:
        return max(self.harmless_bytes, self.ratio * packed_bytes)

    def require(self, name: object, unpacked_bytes: int, packed_bytes: int) -> None:
        if unpacked_bytes > (most := self.most_bytes(packed_bytes)):
            raise UsageError(
                f"{name} unpacks to over {most:,} bytes, the limit for an archive of {packed_bytes:,}. "
                "If it is sound, store it without compression."
            )


WEIGHTS = Packing(ratio=20, harmless_bytes=128_000_000)
TEXT = Packing(ratio=100, harmless_bytes=16_000_000)


def unpacked_bytes(archive: zipfile.ZipFile) -> int:
    return sum(member.file_size for member in archive.infolist())


def read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """No more is unpacked than the member claims to hold. `ZipFile.read` unpacks it all, and then cuts it."""
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # zipfile cannot bound the others.
        raise zipfile.BadZipFile(f"{member.filename} is not packed with deflate, the usual method. Zip it again")
    with archive.open(member) as file:
        return file.read(member.file_size)
