"""`python -m jax_ascend` is the `jax-ascend` command."""

import sys

from jax_ascend.cli import main

if __name__ == "__main__":
    sys.exit(main())
