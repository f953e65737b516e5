"""Takes the file of the trials, and the file to write their outcomes to."""

import pickle
import sys
from pathlib import Path

from jax_ascend.core.errors import UserError
from jax_ascend.llm.deployment.trials import Outcome
from jax_ascend.torch_npu.vllm import releases
from jax_ascend.torch_npu.vllm.trial import processes


def main(request: Path, answer: Path) -> None:
    outcomes: list[Outcome] | UserError
    try:
        releases.check_installed()
    except UserError as error:
        outcomes = error
    else:
        outcomes = processes.run_all(pickle.loads(request.read_bytes()), answer.parent)
    answer.write_bytes(pickle.dumps(outcomes))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
