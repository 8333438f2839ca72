"""Reads a published network, whichever program wrote it and however it is packed."""

import codecs
import gzip
import re
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np
import torch

from surefoot.errors import UsageError
from surefoot.policy.board import BoardNetwork, BoardSpec, GameNetwork
from surefoot.policy.published.contents import BadFile, Contents, finite
from surefoot.policy.published.katago import KataGoNetwork
from surefoot.policy.published.katago_file import read_katago
from surefoot.policy.published.leela import LeelaNetwork
from surefoot.policy.published.leela_file import read_leela

MAX_BYTES = 2**32
_FAMILIES: dict[str, type[GameNetwork]] = {"katago": KataGoNetwork, "leela": LeelaNetwork}
_GZIP, _ZIP, _PICKLE = b"\x1f\x8b", b"PK\x03\x04", b"\x80"
_TORCH = (
    "is a PyTorch checkpoint, which can run code when it is opened. For ELF OpenGo, take the weights in Leela Zero's "
    "format, or convert them with its training/elf/elf_convert.py. For KataGo, take the .bin.gz"
)


def new_network(spec: BoardSpec) -> GameNetwork:
    if spec.design is None:
        return BoardNetwork(spec)
    if spec.family not in _FAMILIES:
        raise UsageError(f"That network is of the family {spec.family}, which this surefoot does not have. Upgrade it.")
    return _FAMILIES[spec.family](spec)


def _member(archive: zipfile.ZipFile) -> str:
    names = archive.namelist()
    if any(name.endswith("data.pkl") for name in names):
        raise BadFile(_TORCH)
    found = [name for name in names if re.search(r"(^|/)(?!\._)[^/]*\.(bin|txt)\.gz$", name)]
    found = found or [name for name in names if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if len(found) != 1:
        raise BadFile(f"is an archive of {len(found)} files. Unpack it, and give the network's own file")
    return found[0]


def _unpacked(file: IO[bytes], layers_left: int = 3) -> bytes:
    """It goes by the first bytes. Browsers unpack a download and keep its `.gz`, or pack it once more."""
    head = file.read(200)
    file.seek(0)
    if layers_left and head.startswith(_GZIP):
        return _unpacked(gzip.GzipFile(fileobj=file, mode="rb"), layers_left - 1)  # type: ignore[arg-type]
    if layers_left and head.startswith(_ZIP):
        archive = zipfile.ZipFile(file)
        return _unpacked(archive.open(_member(archive)), layers_left - 1)
    if head.startswith(_PICKLE):
        raise BadFile(_TORCH)
    if not re.match(rb"\s*(\d{1,4}[ \t]*[\r\n]|\S+\s+\d+\s+\d+\s+\d+\s)", head.removeprefix(codecs.BOM_UTF8)):
        raise BadFile("is neither a KataGo network (.bin.gz or .txt.gz) nor one in Leela Zero's text format")
    data = bytearray()
    while chunk := file.read(2**24):
        data += chunk
        if len(data) > MAX_BYTES:
            raise BadFile(f"holds over {MAX_BYTES >> 30} GB")
    return bytes(data).removeprefix(codecs.BOM_UTF8)


def _require_fit(found: Contents) -> None:
    with torch.device("meta"):
        expected = new_network(BoardSpec(0, 0, 0, 0, True, found.blocks, found.channels, found.design)).state_dict()
    for key, weight in found.weights.items():
        finite(weight, key)
        if weight.shape != expected[key].shape:
            raise BadFile(f"has layers that do not fit: {key} is {list(weight.shape)}, not {list(expected[key].shape)}")


def read_published(path: Path) -> Contents:
    try:
        with path.open("rb") as file:
            data = _unpacked(file)
        with np.errstate(over="ignore", invalid="ignore"):  # What overflows in folding is refused below.
            found = read_leela(data) if re.match(rb"\s*\d{1,4}[ \t]*[\r\n]", data) else read_katago(data)
        _require_fit(found)
    except BadFile as reason:
        raise UsageError(f"{path} {reason}.") from None
    except (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UsageError(f"{path} is damaged or cut short: {error}. Download it again.") from None
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    return found
