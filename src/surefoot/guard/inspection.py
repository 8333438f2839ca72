"""Finds the bad numbers in a saved checkpoint, whoever wrote it. No file is ever run."""

import io
import pickle
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from surefoot.errors import UsageError, import_extra
from surefoot.guard import archives, values
from surefoot.guard.files import read_tensors

SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".tar", ".zip", ".onnx")
_PICKLE_START = b"\x80"
SAFE_TORCH = "2.6"
"""The first in which `weights_only` cannot be bypassed."""


@dataclass
class Verdict:
    path: Path
    tensors: int = 0
    faults: dict[str, str] = field(default_factory=dict)  # by tensor: what is wrong with it
    error: str = ""  # why it could not be judged

    @property
    def sound(self) -> bool:
        return not self.faults and not self.error


def inspect_file(path: Path) -> Verdict:
    """Raises UsageError if the file is not a checkpoint, or cannot be read safely."""
    verdict = Verdict(path)
    for name, tensor in _tensors(path):
        verdict.tensors += 1
        if fault := _fault(name, tensor):
            verdict.faults[name] = fault
    if not verdict.tensors:
        raise UsageError(f"{path} is not a checkpoint: it holds no tensors.")
    return verdict


def checkpoint_files(folder: Path) -> list[Path]:
    """Oldest first: by the numbers in their names if the names differ in nothing else, otherwise by date."""
    found = [path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES and path.is_file()]
    # What an incident holds is bad on purpose, and a hidden file is one that is still being written.
    files = [path for path in found if not path.name.startswith(".") and not _is_evidence(path)]
    if len({re.sub(r"\d+", "", str(path)) for path in files}) == 1:
        return sorted(files, key=lambda path: [int(digits) for digits in re.findall(r"\d+", str(path))])
    return sorted(files, key=lambda path: (path.stat().st_mtime_ns, path))


def _is_evidence(path: Path) -> bool:
    return path.name == "tensors.safetensors" and path.with_name("incident.json").exists()


def _fault(name: str, tensor: Tensor) -> str:
    tensor = tensor.detach()
    if tensor.is_meta or tensor.is_quantized or not (tensor.is_floating_point() or tensor.is_complex()):
        return ""
    tensor = tensor.to_sparse_coo().coalesce().values() if tensor.layout is not torch.strided else tensor
    tensor = _without_repeats(tensor)
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    elif tensor.element_size() == 1:
        tensor = tensor.float()
    low, high = values.value_range(tensor)
    if values.flaw_of(low, high) is None:
        return f"a variance of {low:.4g}" if low < 0 and name.endswith(("running_var", "exp_avg_sq")) else ""
    if high <= 0 and tensor.ndim != 1 and bool(((tensor == 0) | (tensor == low)).all()):
        return ""  # only 0 and -inf: an attention mask, or a best score so far
    index, count = values.first_flaw(tensor)
    kind = f"{tensor[index].item()}".replace("nan", values.NAN)
    return f"{count:,} of {tensor.numel():,} entries are not finite; the first {kind} is at {list(index)}"


def _without_repeats(tensor: Tensor) -> Tensor:
    """A view can show a few stored numbers as trillions. If it shows more than are stored, take those."""
    stored = tensor.untyped_storage().nbytes() // tensor.element_size()
    if tensor.numel() <= stored:
        return tensor
    sizes = [size if stride else 1 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]
    tensor = tensor.as_strided(sizes, tensor.stride())
    return tensor if tensor.numel() <= stored else tensor.as_strided((stored,), (1,), 0)


def _tensors(path: Path) -> Iterator[tuple[str, Tensor]]:
    try:
        with path.open("rb") as file:
            start = file.read(9)
        if start[8:] == b"{" or path.suffix == ".safetensors":
            yield from read_tensors(path)[0].items()
        elif path.suffix == ".onnx":
            yield from _onnx_tensors(path)
        elif zipfile.is_zipfile(path):
            yield from _archive_tensors(path)
        elif start.startswith(_PICKLE_START):
            yield from values.named_tensors(_load(path, path))
        elif start.startswith(b"PK"):
            raise UsageError(f"{path} is an archive that has been cut short or damaged.")
        else:
            raise UsageError(f"{path} is not a checkpoint: not safetensors, a torch file, an SB3 archive or ONNX.")
    except (OSError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"{path} cannot be read: {getattr(error, 'strerror', error)}.") from error


def _archive_tensors(path: Path) -> Iterator[tuple[str, Tensor]]:
    with zipfile.ZipFile(path) as archive:
        names, packed, unpacked = archive.namelist(), path.stat().st_size, archives.unpacked_bytes(archive)
        archives.WEIGHTS.require(path, unpacked, packed)
        if any(name.endswith("/constants.pkl") for name in names):
            raise UsageError(f"{path} is a TorchScript program, and loading it would run it. Save its state_dict().")
        if any(name.endswith("/data.pkl") for name in names):
            yield from values.named_tensors(_load(path, path))
        # SB3 puts torch files beside a `data` entry, whose pickles are left alone.
        for member in (member for member in archive.infolist() if member.filename.endswith(".pth")):
            file = io.BytesIO(archives.read_member(archive, member))
            if zipfile.is_zipfile(file):  # A torch file is an archive too.
                unpacked += max(0, archives.unpacked_bytes(zipfile.ZipFile(file)) - member.file_size)
                archives.WEIGHTS.require(path, unpacked, packed)
            file.seek(0)
            yield from values.named_tensors(_load(file, path), member.filename.removesuffix(".pth"))


def _load(source: Path | IO[bytes], path: Path) -> Any:
    if torch.__version__ < SAFE_TORCH:  # Possible where surefoot was installed with --no-deps, for `watch`.
        raise UsageError(f"Before torch {SAFE_TORCH}, reading {path} could run code that it holds. Upgrade torch.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about pickle protocols; a file that cannot be read raises
            return torch.load(source, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        needs = re.search(r"GLOBAL (\S+)", str(error))
        what = f"Python objects ({needs[1]})" if needs else "a pickle"
        raise UsageError(
            f"{path} holds {what} that only running it could read. Save tensors and plain types."
        ) from None
    except Exception as error:  # a damaged file fails in whatever way its bytes lead to
        raise UsageError(f"{path} is not a readable torch file: {str(error).partition(chr(10))[0][:200]}") from error


def _onnx_tensors(path: Path) -> Iterator[tuple[str, Tensor]]:
    onnx = import_extra("onnx", "onnx")
    try:
        graphs = [onnx.load(path).graph]
    except Exception as error:
        raise UsageError(f"{path} is not a readable ONNX model: {error}") from error

    def convert(proto: Any) -> Tensor:
        array = onnx.numpy_helper.to_array(proto)
        if array.dtype in (np.float64, np.float32, np.float16):
            return torch.tensor(array)
        return torch.tensor(array.astype(np.float32) if "float" in array.dtype.name else [0])

    for graph in graphs:
        constants = [(proto.name, convert(proto)) for proto in graph.initializer]
        for node in graph.node:
            graphs += [attribute.g for attribute in node.attribute if attribute.HasField("g")]
            constants += [(node.output[0], convert(part.t)) for part in node.attribute if part.HasField("t")]
        # A lone infinity is the fill value of a mask or the open end of a clip.
        yield from ((name, tensor) for name, tensor in constants if not (tensor.ndim == 0 and tensor.isinf()))
