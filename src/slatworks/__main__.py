"""`python -m slatworks`."""

import sys

from slatworks.cli import main

if __name__ == "__main__":
    sys.exit(main())
