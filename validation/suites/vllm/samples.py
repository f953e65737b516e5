"""Serves checkpoints with vLLM, and holds their logits to the `expected.npz` in each folder.

    python -m validation.suites.vllm.samples [--folder FOLDER [--written]] [--soc CHIP] [NAME ...]

Without a folder it runs only the models that it makes itself. Errors are relative RMS, of a
prefill's logits and of decode steps that read the cache. Exits with 1 on any miss. With
`--written`, the folder is one that `validation.suites.written_checkpoints` kept.
"""

import argparse
import concurrent.futures
import gc
import importlib
import multiprocessing
import os
import sys
import tempfile
import traceback
from pathlib import Path
from typing import NamedTuple

import numpy as np

from validation.suites import written_checkpoints
from validation.suites.checkpoints import relative_error
from validation.suites.vllm import isolation


class Case(NamedTuple):
    name: str
    options: dict[str, object] = {}  # noqa: RUF012


def _cases(names: str, **options: object) -> list[Case]:
    return [Case(name, options) for name in names.split()]


_CASES = {
    "ascend910b": [
        *_cases("made-dense made-c8 made-mla made-mla-w8a8"),
        *_cases("float-llama float-qwen2 float-qwen3 float-qwen3-moe llama-f16-w8a8-static"),
        *_cases("qwen2-ct-w8a8-dynamic qwen2-mixed qwen2-w8a8-dynamic qwen3-ct-w8a8-static"),
        *_cases("qwen3-moe-w4a8 qwen3-moe-w8a8 qwen3-v0-w8a8-m4 qwen3-w4a4-dynamic"),
        *_cases("qwen3-w8a8-dynamic qwen3-w8a8-mix qwen3-w8a8-static"),
        *_cases("made-dense made-mla", max_num_batched_tokens=16, max_num_seqs=8),
        *_cases("made-dense qwen3-w8a8-static float-qwen3-moe", tensor_parallel_size=2),
        *_cases("qwen3-moe-w8a8", tensor_parallel_size=2, enable_expert_parallel=True),
    ],
    "ascend910_93": _cases("made-mla-w8a8 qwen3-moe-w8a8"),
    "ascend950": [
        *_cases("made-dense qwen3-w8a8-dynamic float-qwen3-moe qwen3-moe-mxfp8"),
        *_cases("qwen3-w4a4-mxfp4 qwen3-w4a8-mxfp qwen3-w8a8-mxfp8"),
        *_cases("made-mla", additional_config={"enable_mlapo": False}),
    ],
    "ascend310p": [
        *_cases("float-llama llama-f16-w8a8-static"),
        *_cases("made-dense float-qwen3-moe", dtype="float16"),
        *_cases("made-dense", dtype="float16", max_num_batched_tokens=16, max_num_seqs=8),
    ],
}
_WRITTEN = {
    soc: [Case(name) for name, case in written_checkpoints.CASES.items() if case.soc == soc]
    for soc in dict.fromkeys(case.soc for case in written_checkpoints.CASES.values())
}
_DECODED = (11, 17, 23)


def errors(folder: Path, options: dict[str, object], log: Path) -> tuple[float, float, float]:
    """Those of prefill and decode, and their tolerance. It runs in a process of its own."""
    import vllm

    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), stream)
    config = isolation.NO_BINDING | dict(options.get("additional_config", {}))  # type: ignore[call-overload]
    llm = vllm.LLM(str(folder), max_logprobs=-1, **options | {"additional_config": config})
    expected = np.load(folder / "expected.npz")
    tokens, logits = expected["tokens"].tolist(), expected["logits"]

    def error(tables: list[dict[int, vllm.logprobs.Logprob]], wanted: np.ndarray) -> float:
        wanted = wanted.reshape(len(tables), -1)
        got = np.array([[table[i].logprob for i in range(wanted.shape[1])] for table in tables])
        # A log-probability is a logit less its row's constant.
        return relative_error(got + (wanted - got).mean(1, keepdims=True), wanted)

    # The first new token is forced, so the second step decodes the sample's own next token.
    # `allowed_token_ids` would not do: this vLLM mixes its masks up when it reorders a batch.
    asked = {"max_tokens": 2, "logprobs": -1, "prompt_logprobs": -1, "temperature": 0}
    pairs = [(row[:n], row[n]) for row in tokens for n in _DECODED]
    try:
        replies = llm.generate(
            [{"prompt_token_ids": prefix} for prefix, _ in pairs],
            [vllm.SamplingParams(logit_bias={t: 100}, ignore_eos=True, **asked) for _, t in pairs],
        )
    finally:
        llm.llm_engine.engine_core.shutdown()
    longest = replies[len(_DECODED) - 1 :: len(_DECODED)]
    prefills = [[*each.prompt_logprobs[1:], each.outputs[0].logprobs[0]] for each in longest]
    return (
        error([table for tables in prefills for table in tables], logits[:, : _DECODED[-1]]),
        error([each.outputs[0].logprobs[1] for each in replies], logits[:, list(_DECODED)]),
        float(expected["tolerance"]),
    )


def run_chip(soc: str, cases: list[Case], samples: Path | None, names: list[str]) -> bool:
    """Each case is forked, so that it shares this process's imports and nothing else."""
    import vllm.entrypoints.llm
    import vllm.platforms
    import vllm.plugins

    from validation.suites.vllm.made_models import MAKERS

    vllm.plugins.load_general_plugins()
    vllm.platforms.current_platform.pre_register_and_update()
    for name in ("worker.worker", "patch.worker"):
        importlib.import_module(f"vllm_ascend.{name}")
    gc.freeze()  # Or each case would copy every page of them.
    # With the engine in a process of its own, timing would decide the batches, and each compiles.
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    work, passes = Path(tempfile.mkdtemp()), True
    for index, (name, options) in enumerate(cases):
        if (names and name not in names) or (name not in MAKERS and samples is None):
            continue
        folder, log = (samples or work) / name, work / f"{index}.log"
        fork = multiprocessing.get_context("fork")
        if name in MAKERS and not (folder := work / name).exists():
            with concurrent.futures.ProcessPoolExecutor(1, fork) as pool:
                pool.submit(MAKERS[name], folder).result()
        start = _processor_seconds()
        try:
            with concurrent.futures.ProcessPoolExecutor(1, fork) as pool:
                prefill, decode, tolerance = pool.submit(errors, folder, options, log).result()
            is_right = prefill <= tolerance and decode <= tolerance
            outcome = f"prefill {prefill:.3f}, decode {decode:.3f}, of {tolerance:.2f}"
            outcome += f"; {_processor_seconds() - start:.0f} s of one core"
        except Exception as error:
            is_right, outcome = False, "".join(traceback.format_exception(error))[-3000:]
            outcome += log.read_text()[-3000:]
        print("ok    " if is_right else "MISSED", soc, name, options or "", outcome, flush=True)
        passes &= is_right
    return passes


def _processor_seconds() -> float:
    return os.times().children_user + os.times().children_system


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="the samples to run (default: all)")
    parser.add_argument("--folder", type=Path, help="holds one folder for each sample")
    parser.add_argument("--soc", choices=_CASES, help="default: each")
    parser.add_argument("--written", action="store_true", help="serve what `quantize` wrote")
    arguments = parser.parse_args()
    cases = _WRITTEN if arguments.written else _CASES
    if arguments.written and not (arguments.folder and arguments.soc in (None, *cases)):
        parser.error(f"--written needs --folder, and has cases only for {', '.join(cases)}.")
    if unknown := set(arguments.names) - {case.name for each in cases.values() for case in each}:
        parser.error(f"There is no case {', '.join(sorted(unknown))}.")
    if isolation.is_inside():
        return int(
            not run_chip(arguments.soc, cases[arguments.soc], arguments.folder, arguments.names)
        )
    again = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--soc"]
    chips = [arguments.soc] if arguments.soc else list(cases)
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("VLLM_CACHE_ROOT", cache)  # Each architecture is inspected once.
        return max(isolation.run(isolation.launch(soc, *again, soc, cards=2)) for soc in chips)


if __name__ == "__main__":
    sys.exit(main())
