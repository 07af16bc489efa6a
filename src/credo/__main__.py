"""`python -m credo` is the `credo` command."""

import sys

from credo.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
