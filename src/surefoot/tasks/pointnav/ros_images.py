"""The image of a ROS map: where it is, and which of its cells are floor."""

import warnings
from pathlib import Path, PureWindowsPath
from typing import Literal

import numpy as np
from PIL import Image, UnidentifiedImageError
from pydantic import BaseModel, ConfigDict, Field, field_validator

from surefoot.config.fields import Positive, Share
from surefoot.errors import UsageError

MAX_CELLS = 8192 * 8192
FORMATS = ("PPM", "PNG", "BMP", "JPEG", "TIFF", "GIF", "WEBP", "TGA")
"""Pillow's names. It would hand some other formats to an outside program."""
LOSSY_FORMATS = ("JPEG", "MPO", "WEBP")
UNKNOWN_GREY = 205
"""What map_saver draws where the robot has not looked. Its occupancy is 0.196."""
LOSSY_BLUR = 8
"""How far lossy compression may move the grey of a whole area."""
MAX_PATH_PARTS = 8
WHITE = 3 * 255
LEVELS = np.arange(WHITE + 1) / 3
"""The grey of each sum of three colours."""


class RosMap(BaseModel):
    """The YAML file of ROS's map_server, with the thresholds that its map_saver writes as defaults."""

    model_config = ConfigDict(allow_inf_nan=False)

    image: str = Field(min_length=1)
    resolution: Positive = Field(ge=0.001)
    origin: tuple[float, float, float] = (0.0, 0.0, 0.0)
    negate: bool = False
    occupied_thresh: Share = 0.65
    free_thresh: Share = 0.196
    mode: Literal["trinary", "scale", "raw"] = "trinary"

    @field_validator("mode", mode="before")
    @classmethod
    def _in_any_case(cls, mode: object) -> object:
        return mode.lower() if isinstance(mode, str) else mode


def refuse_too_large(width: int, height: int) -> None:
    if width * height > MAX_CELLS:
        raise UsageError(f"it has {width} x {height} cells, and the limit is {MAX_CELLS:,}. Crop it or scale it down.")


def find_image(written: str, folder: Path) -> Path:
    """The file that `image:` means, for a YAML file in `folder`.

    map_saver writes the path that it was given, which holds only on the robot, or only from where it ran. If nothing
    is there, the longest end of the path that exists under `folder` is taken, in any case, as on Windows.
    """
    named = folder / written.replace("\\", "/")
    if _is_file(named):
        return named
    path = PureWindowsPath(written)  # It splits at both kinds of slash.
    parts = (path.parts[1:] if path.anchor else path.parts)[-MAX_PATH_PARTS:]
    ends = (_in_any_case(folder, parts[start:]) for start in range(len(parts)))
    return next((file for file in ends if file and _is_file(file)), named)


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # Such as another user's home folder.
        return False


def _in_any_case(folder: Path, parts: tuple[str, ...]) -> Path | None:
    for part in parts:
        alike = [entry for entry in folder.glob("*") if entry.name.lower() == part.lower()]
        if folder / part not in alike and len(alike) != 1:
            return None
        folder = alike[0] if len(alike) == 1 else folder / part
    return folder


def free_cells(path: Path, ros: RosMap) -> np.ndarray:
    """[rows, columns] bool, with row 0 at the top."""
    colours, alpha, lossy = _read(path)
    opaque = np.array(True) if alpha is None else alpha == 255
    if ros.mode == "raw":  # A grey level is a percentage, and one above 100 is unknown.
        return _is_free(LEVELS / 100, ros)[colours] & opaque
    lightness = WHITE - colours if ros.negate else colours
    # One verdict for each level, so that no array of floats is as large as the image.
    free = (_is_free((255 - LEVELS) / 255, ros) & ~_is_unknown(lossy))[lightness] & ~_is_unknown(lossy)[colours]
    if alpha is None or ros.mode == "scale":
        return free & opaque
    # In trinary mode, map_server averages the alpha in as a fourth colour. Here that never makes a cell free.
    return free & (alpha > 0) & _is_free(np.linspace(1, 0, WHITE + 255 + 1), ros)[lightness + alpha]


def _is_free(occupancy: np.ndarray, ros: RosMap) -> np.ndarray:
    return (occupancy < ros.free_thresh) & (occupancy <= ros.occupied_thresh)


def _is_unknown(lossy: bool) -> np.ndarray:
    """For each of LEVELS. Thresholds cannot be trusted with this: ROS 2's map_saver long wrote `free_thresh: 0.25`."""
    blur = LOSSY_BLUR if lossy else 0
    return (UNKNOWN_GREY - 1 - blur <= LEVELS) & (UNKNOWN_GREY + 1 + blur > LEVELS)  # An editor may round it down.


def _read(path: Path) -> tuple[np.ndarray, np.ndarray | None, bool]:
    """The sum of the three colours, 0 to 765, and any alpha, both [rows, columns]; and whether the format is lossy."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # Our own limit is lower.
        try:
            image = Image.open(path, formats=FORMATS)
        except Image.DecompressionBombError:
            raise UsageError(f"it has over {MAX_CELLS:,} cells, the limit. Crop it or scale it down.") from None
        except UnidentifiedImageError:
            raise UsageError("it is damaged, or is no PGM, PNG, BMP, JPEG, TIFF, GIF, WebP or TGA image.") from None
    with image:
        refuse_too_large(*image.size)
        lossy = image.format in LOSSY_FORMATS
        if image.mode.startswith("I"):  # 16 bits, which `convert` would clip.
            return (np.asarray(image).astype(np.uint16) >> 8) * 3, None, lossy
        pixels = np.asarray(image.convert("RGBA"))
    alpha = pixels[..., 3]
    return pixels[..., :3].sum(axis=-1, dtype=np.uint16), alpha if alpha.min() < 255 else None, lossy
