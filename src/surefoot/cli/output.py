"""Standard output for `--json`."""

import contextlib
import os
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def reserved_stdout() -> Iterator[None]:
    """Send to standard error whatever an env prints, from Python, from C or from a child process."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
