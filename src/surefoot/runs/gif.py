"""A GIF that is encoded as its frames come, so that a long video takes little memory and can stop at a given size.

That needs Pillow's legacy calls, since `Image.save` holds every frame and writes nothing before the last. On 200 frames
of soccer it also took 3.3 s against 0.6 s here, or 0.85 s for a file 25% larger with the octree's colours alone.
"""

import numpy as np
from PIL import GifImagePlugin, Image

MIN_SIDE, MAX_SIDE = 240, 800
"""Of a picture's longer side. Smaller ones are enlarged without smoothing, so that a grid stays sharp."""
UNCHANGED = 255
"""The transparent colour, through which the frame before shows."""
FEW_PIXELS = 40_000
"""Up to here the colours are chosen by median cut. It is truer than the octree, and many times as slow."""
KEEP_FRAME = 1
"""GIF's disposal method that leaves a frame in place under the next."""


def _fitting(size: tuple[int, int]) -> tuple[int, int]:
    longer = max(size)
    scale = MAX_SIDE / longer if longer > MAX_SIDE else 2 * MIN_SIDE // longer if longer < MIN_SIDE else 1
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


class Gif:
    """Each frame stores only the pixels that changed, in colours of its own. All take the size of the first."""

    def __init__(self) -> None:
        self.seconds, self.size = 0.0, 0
        """So far. The size is in bytes."""
        self._frames: list[bytes] = []
        self._shape: tuple[int, int] | None = None
        self._last: np.ndarray | None = None

    def add(self, picture: np.ndarray, seconds: float) -> None:
        """Show `picture` [H, W, 3] uint8 for that long."""
        image = Image.fromarray(picture)
        self._shape = size = self._shape or _fitting(image.size)
        if image.size != size:
            image = image.resize(size, Image.Resampling.NEAREST if image.width < size[0] else Image.Resampling.BOX)
        self._encode(np.frombuffer(image.tobytes("raw", "RGBX"), np.uint32).reshape(size[::-1]), seconds)

    def hold(self, seconds: float) -> None:
        """Go on showing the last picture."""
        assert self._last is not None
        self._encode(self._last, seconds)

    def _encode(self, pixels: np.ndarray, seconds: float) -> None:
        changed = np.ones(pixels.shape, bool) if self._last is None else pixels != self._last
        changed[0, 0] |= not changed.any()  # A frame cannot be empty.
        rows, columns = np.flatnonzero(changed.any(1)), np.flatnonzero(changed.any(0))
        box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        new = pixels[box][changed[box]]
        method = Image.Quantize.MEDIANCUT if len(new) <= FEW_PIXELS else Image.Quantize.FASTOCTREE
        reduced = Image.frombytes("RGB", (len(new), 1), new.tobytes(), "raw", "RGBX").quantize(UNCHANGED, method)
        indices = np.full(changed[box].shape, UNCHANGED, np.uint8)
        indices[changed[box]] = np.asarray(reduced)[0]
        frame = Image.fromarray(indices)
        frame.putpalette(bytes(reduced.getpalette() or ()).ljust(3 * 256, b"\0"))
        # A GIF counts hundredths of a second. Rounding the running time, not each frame's, keeps the pace true.
        hundredths = round(100 * (self.seconds + seconds)) - round(100 * self.seconds)
        options = {"transparency": UNCHANGED, "disposal": KEEP_FRAME, "include_color_table": True}
        chunks = GifImagePlugin.getdata(frame, (int(columns[0]), int(rows[0])), duration=10 * hundredths, **options)
        self._frames.append(b"".join(chunks))
        self._last, self.seconds, self.size = pixels, self.seconds + seconds, self.size + len(self._frames[-1])

    def to_bytes(self) -> bytes:
        assert self._shape is not None
        header, _ = GifImagePlugin.getheader(Image.new("P", self._shape), info={"loop": 0})
        return b"".join([*header, *self._frames, b";"])
