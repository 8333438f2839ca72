"""`python -m surefoot.guard train.py`: `surefoot watch` with torch and NumPy alone."""

import sys

from surefoot.errors import SurefootError
from surefoot.guard.watching.launch import main

if __name__ == "__main__":
    try:
        main(sys.argv[1:], "python -m surefoot.guard")
    except SurefootError as error:
        print(f"surefoot: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
