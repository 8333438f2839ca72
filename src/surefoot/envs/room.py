"""How much memory this process can still take."""

import contextlib
from pathlib import Path

import psutil

_CONTROL_GROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_bytes(device: str | None) -> int:
    if device is not None and device.startswith("cuda"):
        import torch

        return torch.cuda.mem_get_info(device)[0]
    process, free = psutil.Process(), psutil.virtual_memory().available
    if hasattr(psutil, "RLIMIT_AS") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        free = min(free, limit - process.memory_info().vms)
    with contextlib.suppress(OSError, ValueError):  # In a container, the machine's figure is not the one that counts.
        free = min(free, int(_CONTROL_GROUP_LIMIT.read_text()) - process.memory_info().rss)
    return max(free, 0)
