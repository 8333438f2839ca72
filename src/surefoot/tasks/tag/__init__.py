"""Tag, after WarpDrive: taggers chase runners, in a continuous arena or on a grid."""

PRESETS = {"tag": "continuous:Tag", "tag-warpdrive": "continuous:Tag", "tag-grid": "grid:GridTag"}
