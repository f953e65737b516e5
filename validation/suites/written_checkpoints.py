"""Writes checkpoints from the sample ones, and checks each.

    python -m validation.suites.written_checkpoints FOLDER [--keep OUTPUT] [NAME ...]

Each of msModelSlim's samples must be written back with the same bytes. From the float samples,
`quantize` makes a folder for each label, which must pass `check_model`, load back to the same
logits, and be near transformers' float logits. Exits with 1 on any miss.
"""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jax_ascend import llm
from jax_ascend.llm.checkpoint.contents import Checkpoint
from jax_ascend.llm.checkpoint.tensor_inventory import NORM_COPY
from validation.suites.checkpoints import relative_error

A2, A5 = "ascend910b", "ascend950"
_WORDS = " ".join(f"w{7 * n % 320}" for n in range(512))  # A text for the models that are made.


class Case(NamedTuple):
    """`loss` bounds the logits' error against the float model, and `slack` a server's against ours.

    Any change to a rounding moves values across steps, so the coarser a scheme the more slack.
    """

    source: str
    scheme: str
    soc: str
    loss: float = 0.06
    slack: float = 0.06
    options: dict[str, Any] = {}  # noqa: RUF012


CASES = {
    "w8a8": Case("float-qwen2", "w8a8", A2),
    "w8a8-static": Case("float-llama", "w8a8-static", A2),
    "w8a8-static-310p": Case("float-llama", "w8a8-static", "ascend310p"),
    "w8a16": Case("float-qwen3", "w8a16", A2),
    "w4a4": Case("float-qwen3", "w8a8", A2, 0.2, 0.11, {"layers": {"gate_proj": "w4a4"}}),
    "w4a8": Case("float-qwen3-moe", "w4a8", A2, 0.15),
    # The samples' heads are too small for a chip to take an int8 cache or latent attention.
    "c8": Case("made-dense", "w8a8", A2, options={"kv_cache": "int8", "text": _WORDS}),
    "latent": Case("made-mla", "w8a8-static", A2, 0.15, options={"text": _WORDS}),
    "fp8": Case("float-qwen3", "fp8", A5, 0.1, 0.1),
    "mxfp8": Case("float-qwen3-moe", "mxfp8", A5, 0.15, 0.1),
    "mxfp4": Case("float-qwen3", "mxfp4", A5, 0.35, 0.22),
    "w4a8-mx": Case("float-qwen3", "w4a8-mx", A5, 0.25, 0.1),
    "mixed": Case("float-qwen3", "w4a8-mx", A5, 0.25, 0.1, {"layers": {"mlp": "w8a8"}}),
}


def has_same_weights(first: Path, second: Path) -> bool:
    """Apart from the copies of norms that old releases wrote, which stop a server."""

    def contents(folder: Path) -> dict[str, object]:
        checkpoint = Checkpoint(folder)
        names = [name for name in checkpoint.tensors if not NORM_COPY.fullmatch(name)]
        tensors = zip(names, map(checkpoint.read, names), strict=True)
        return {name: (own.dtype, own.shape, own.tobytes()) for name, own in tensors}

    return contents(first) == contents(second)


def misses_of(case: Case, source: Path, folder: Path) -> list[str]:
    """It leaves an `expected.npz` with the written model's logits, to hold a server to."""
    options: dict[str, Any] = {"soc": case.soc, "max_tokens": 512, "window": 128, "progress": False}
    options |= case.options
    made = llm.quantize(source, case.scheme, output=folder, force=True, **options).model
    with np.load(source / "expected.npz") as expected:
        tokens, floats = expected["tokens"], expected["logits"]
    logits = llm.load_model(folder, soc=case.soc)(tokens)
    np.savez(folder / "expected.npz", tokens=tokens, logits=logits, tolerance=case.slack)
    misses = [p.reason for p in llm.check_model(folder, soc=case.soc).chips[case.soc].problems]
    if not np.array_equal(logits, made(tokens)):
        misses.append("It loads back to other logits.")
    if not (loss := relative_error(logits, floats)) <= case.loss:
        misses.append(f"Its logits are {loss:.3f} from the float model's.")
    return misses


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds one folder for each sample")
    parser.add_argument("names", nargs="*", help="the samples or cases to run (default: all)")
    parser.add_argument("--keep", type=Path, metavar="OUTPUT", help="where to leave the folders")
    arguments = parser.parse_intermixed_args(argv)
    described = arguments.folder.glob("*/quant_model_description*.json")
    names = [*sorted(path.parent.name for path in described), *CASES]
    if not set(arguments.names) <= set(names):
        parser.error(f"Choose from {', '.join(names)}.")
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.names or names:
            written = (arguments.keep or Path(scratch)) / name
            if case := CASES.get(name):
                source = arguments.folder / case.source
                if case.source.startswith("made-"):
                    from validation.suites.vllm.made_models import MAKERS  # It needs torch.

                    MAKERS[case.source](source := Path(scratch, case.source))
                misses = misses_of(case, source, written)
            else:
                llm.save_model(llm.load_model(arguments.folder / name), written, force=True)
                is_same = has_same_weights(arguments.folder / name, written)
                misses = [] if is_same else ["Its weights changed."]
            print("MISSED" if misses else "ok    ", name, *misses, flush=True)
            failed |= bool(misses)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
