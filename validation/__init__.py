"""Evidence about jax_ascend that does not rest on its own code."""

import gc


def collect_garbage_rarely() -> None:
    """Tracing keeps millions of objects alive, and scanning them takes a tenth of a long run."""
    gc.set_threshold(100_000, 20, 100)
