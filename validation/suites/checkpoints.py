"""Runs sample checkpoints against the `expected.npz` that each folder holds.

    python -m validation.suites.checkpoints FOLDER [NAME ...]

The file has `tokens`, the `logits` that they should give and a `tolerance`, and may have inputs
`x.<layer>` with their outputs `y.<layer>`. With an int8 cache, `c8_logits` are the ones to give.
Errors are relative RMS. Exits with 1 on any miss.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike

from jax_ascend import llm
from jax_ascend.core.display import table

LAYER_TOLERANCE = 0.004


class Outcome(NamedTuple):
    """`refusing` names the chips on which `check_model` says that the model would not start."""

    logits_error: float
    tolerance: float
    layer_errors: dict[str, float]
    refusing: list[str]

    @property
    def passes(self) -> bool:
        layers_pass = all(error <= LAYER_TOLERANCE for error in self.layer_errors.values())
        return self.logits_error <= self.tolerance and layers_pass


def relative_error(actual: ArrayLike, expected: ArrayLike) -> float:
    difference = np.asarray(actual, float) - np.asarray(expected, float)
    return float(np.linalg.norm(difference) / np.linalg.norm(np.asarray(expected, float)))


def run_sample(folder: Path) -> Outcome:
    model = llm.load_model(folder)
    with np.load(folder / "expected.npz") as expected:
        layers = [name.removeprefix("x.") for name in expected if name.startswith("x.")]
        return Outcome(
            relative_error(
                model(expected["tokens"]), expected.get("c8_logits", expected["logits"])
            ),
            float(expected["tolerance"]),
            {
                name: relative_error(
                    model.linear(name)(expected[f"x.{name}"]), expected[f"y.{name}"]
                )
                for name in layers
            },
            [chip for chip, verdict in llm.check_model(folder).chips.items() if not verdict.starts],
        )


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds one folder for each sample")
    parser.add_argument("names", nargs="*", help="the samples to run (default: all)")
    arguments = parser.parse_args(argv)
    found = sorted(path.parent.name for path in arguments.folder.glob("*/expected.npz"))
    if not found or not set(arguments.names) <= set(found):
        parser.error(f"{arguments.folder} holds these samples: {', '.join(found) or 'none'}.")
    outcomes = {name: run_sample(arguments.folder / name) for name in arguments.names or found}
    rows = [
        (
            name,
            "ok" if outcome.passes else "MISSED",
            f"{outcome.logits_error:.3f} of {outcome.tolerance:.2f}",
            f"{np.max([*outcome.layer_errors.values()]):.4f}" if outcome.layer_errors else "",
            " ".join(chip.removeprefix("ascend") for chip in outcome.refusing),
        )
        for name, outcome in outcomes.items()
    ]
    print(table(rows, ("sample", "", "logits", "worst layer", "would not start on")))
    return int(not all(outcome.passes for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
