"""Runs kits with the stand-in as the card: `python card.py CHIP FLAW=KIT ...`."""

import contextlib
import functools
import os
import sys
from pathlib import Path
from unittest import mock

from jax_ascend.torch_npu import install

QUANTISER = "npu_dynamic_quant_asymmetric"
ERROR = "call failed, detail:EZ1001: [PID: 4321] 2025-01-02-03:04:05.678 at /home/me/a.cc 10.1.2.3"


def nudged(tensor):
    host = tensor.cpu()
    if str(host.dtype) == "torch.float32" and host.numel():
        host.view(-1).numpy().view("i4")[-1] += 1
    return host.npu()


def flawed(flaw, chip, quantise, x, **options):
    is_plain_sample = len(x) == 16 and x.cpu().isfinite().all()
    if flaw == "refusing":
        raise RuntimeError(f"{ERROR}\nsecond line\nthird line")
    if flaw == "interrupted":
        raise KeyboardInterrupt
    if flaw == "crash" and is_plain_sample and "dst_type" in options:
        os.abort()
    install("ascend950" if flaw == "other_chip" else chip)
    try:
        y, scale, offset = quantise(x, **options)
    finally:
        install(chip)
    is_planted = flaw == "ulp" and is_plain_sample and str(x.dtype) == "torch.float16"
    return y, nudged(scale) if is_planted else scale, offset


def only_checking_limits(outcome, call, inputs):
    from jax_ascend.torch_npu.dry_run import skipping_arithmetic

    with skipping_arithmetic() if call["purpose"] == "limit" else contextlib.nullcontext():
        return outcome(call, inputs)


def run(chip, flaw, folder):
    install(chip)
    path, members = Path(folder, "run.py"), vars(sys.modules["torch_npu"])
    exec(compile(path.read_text(), path, "exec"), script := {"__file__": path, "__name__": "run"})
    quantise = functools.partial(flawed, flaw, chip, members[QUANTISER])
    with mock.patch.dict(members, {} if flaw == "quick" else {QUANTISER: quantise}):
        if flaw == "missing":
            del members[QUANTISER], members["__getattr__"]
        if flaw == "ulp":
            script["OWN_FUNCTIONS"]["exp"] = lambda x: nudged(x.exp())
        if flaw == "quick":
            script["outcome"] = functools.partial(only_checking_limits, script["outcome"])
        print(flaw, "gives", script["main"](), flush=True)


if __name__ == "__main__":
    for each in sys.argv[2:]:
        run(sys.argv[1], *each.split("=", 1))
