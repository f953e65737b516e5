"""Trials: starts of the real server with no weights, each in a process of its own.

The other side is `jax_ascend.torch_npu.vllm.trial`, which runs under `jax-ascend launch`.
"""

import contextlib
import dataclasses
import enum
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import jax_ascend
from jax_ascend.llm.deployment.parallelism import Split
from jax_ascend.llm.problems import Problem

_RUNNER = "jax_ascend.torch_npu.vllm.trial"
_LOG_CHARACTERS = 4000


class Stage(enum.IntEnum):
    """The steps of a start-up, in order."""

    NOTHING = 0
    CONFIGURATION = 1
    LOADING = 2
    CACHE_SIZING = 3
    PREFILL = 4
    DECODE = 5

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


@dataclasses.dataclass(frozen=True)
class Labelling:
    """The labels that a scheme gives to a model whose layers are not yet known.

    Attributes:
      beside_experts: that of the dense layers in a model that has routed experts.
      skip: patterns of the layers that stay floats.
    """

    label: str
    beside_experts: str
    skip: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Trial:
    """What to start.

    Attributes:
      folder: holds config.json, perhaps a description, and perhaps the weight files' headers.
      memory: the bytes that the server may take on a card.
    """

    folder: Path
    soc: str
    split: Split
    dtype: str | None
    memory: int
    labelling: Labelling | None = None


@dataclasses.dataclass
class Outcome:
    """What a trial has shown so far.

    Attributes:
      reached: the last stage that was completed.
      refusal: why the chip or the server stopped.
      gap: why the trial stopped, if a card might have gone on.
      context: the tokens of the longest request that the model takes.
      holds_context: whether the cache has room for one of those.
      cache_bytes: what is left for the cache on a card. It may be negative.
      needs_own_code: whether only the repository's code could tell vLLM what the model is.
      unchecked: the kernels that were skipped, or whose results were only given a shape.
      unused_patterns: those of `Labelling.skip` that match no layer.
      seconds: how long the trial would have taken by itself.
      host_bytes: the most memory that its process had.
    """

    reached: Stage = Stage.NOTHING
    refusal: Problem | None = None
    gap: Problem | None = None
    warnings: tuple[Problem, ...] = ()
    weight_bytes: int | None = None
    context: int = 0
    holds_context: bool = True
    cache_bytes: int | None = None
    cache_tokens: int | None = None
    is_multimodal: bool = False
    needs_own_code: bool = False
    unchecked: tuple[str, ...] = ()
    unused_patterns: tuple[str, ...] = ()
    seconds: float = 0.0
    host_bytes: int = 0


def run(trials: Sequence[Trial]) -> list[Outcome]:
    """vLLM is imported once for all of them."""
    with tempfile.TemporaryDirectory(prefix="jax_ascend_") as scratch:
        request, answer, log = (Path(scratch, name) for name in ("trials", "outcomes", "log"))
        request.write_bytes(pickle.dumps(list(trials)))
        # With -P and another working folder, no module comes from a model's repository.
        python = [sys.executable, "-P", "-m"]
        command = [*python, "jax_ascend", "launch", "--", *python, _RUNNER, request, answer]
        with log.open("w") as output:
            status = _run_to_the_end(list(map(str, command)), scratch, output.fileno())
        if not answer.exists():
            said = log.read_text(errors="replace")[-_LOG_CHARACTERS:]
            raise RuntimeError(f"The process for vLLM ended with status {status}:\n{said}")
        outcomes = pickle.loads(answer.read_bytes())
    if isinstance(outcomes, Exception):
        raise outcomes
    return outcomes


def _run_to_the_end(command: list[str], scratch: str, output: int) -> int:
    """Leaves no process and no file behind, even if it is interrupted."""
    path = [os.getenv("PYTHONPATH"), str(Path(jax_ascend.__file__).parents[1])]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, path)),
        "HF_HUB_OFFLINE": "1",
        **dict.fromkeys(["VLLM_CACHE_ROOT", "VLLM_CONFIG_ROOT", "TMPDIR"], scratch),
    }
    process = subprocess.Popen(
        command,
        cwd=scratch,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )
    try:
        return process.wait()
    except BaseException:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        raise
