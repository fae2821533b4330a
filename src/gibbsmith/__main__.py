"""The entry point of `python -m gibbsmith`."""

import sys

from gibbsmith.cli import main

if __name__ == "__main__":
    sys.exit(main())
