"""A forked child has none of XLA's threads. If its parent started them, it would wait for ever."""

import os

_has_run = _is_in_bad_fork = False


def _after_fork() -> None:
    global _is_in_bad_fork
    _is_in_bad_fork = _has_run


os.register_at_fork(after_in_child=_after_fork)


def can_fork() -> bool:
    """Whether a child that is forked now could run operators."""
    return not _has_run


def is_in_bad_fork() -> bool:
    return _is_in_bad_fork


def before_running() -> None:
    """Refuses as torch_npu does, which cannot use a card across a fork either."""
    global _has_run
    if _is_in_bad_fork:
        raise RuntimeError(
            "Cannot re-initialize NPU in forked subprocess: its parent has already run an "
            "operator. Use multiprocessing's 'spawn' start method, or fork earlier."
        )
    _has_run = True
