"""Runs a sample of torch's own operator database on the stand-in's device, against the CPU.

    python -m validation.suites.standin_op_db [--samples N] [--op NAME ...]

It needs `pip install expecttest`. Each call runs plainly, in place and with `out=`, and in float32
backwards too. The device must give the CPU's bytes and strides, or refuse by name. A call that
reaches an operator with a chip's arithmetic, such as `exp`, need only be close.
"""

import argparse
import collections
import faulthandler
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch.utils import _pytree as pytree

from jax_ascend.torch_npu import install

_DTYPES = (torch.float32, torch.bfloat16, torch.int64, torch.complex64)
_EXACT: dict[str, Any] = {"rtol": 0, "atol": 0, "check_stride": True}
_UNDEFINED_VALUES = ("empty", "resize")  # Parts of names.

Run = Callable[[Any, str], list[Any]]


def _copied(value: Any, device: str) -> Any:
    """An argument for a call on `device`, with the same strides and offset."""
    if isinstance(value, torch.device) or (isinstance(value, str) and value == "cpu"):
        return torch.device(device)
    if not isinstance(value, torch.Tensor):
        return value
    if value.layout != torch.strided:
        return value.to(device)
    storage = value.untyped_storage().clone().to(device=torch.device(device))
    copy = torch.empty(0, dtype=value.dtype, device=device)
    copy.set_(storage, value.storage_offset(), value.shape, value.stride())
    return copy.requires_grad_(value.requires_grad)


def _runs(info: Any, dtype: torch.dtype) -> dict[str, Run]:
    def call(function: Any, sample: Any, device: str, **extra: Any) -> tuple[Any, list[Any]]:
        given = sample.input, sample.args, sample.kwargs
        with torch.no_grad():
            first, args, kwargs = given = pytree.tree_map(lambda v: _copied(v, device), given)
        torch.manual_seed(0)
        return function(first, *args, **kwargs, **extra), pytree.tree_leaves(given)

    def plain(sample: Any, device: str) -> list[Any]:
        result, inputs = call(info.op, sample, device)
        results = pytree.tree_leaves(result)
        tracked = [each for each in results if getattr(each, "requires_grad", False)]
        if tracked:
            torch.autograd.backward(tracked, [torch.ones_like(each) for each in tracked])
        return results + [each.grad for each in inputs if isinstance(each, torch.Tensor)]

    @torch.no_grad()
    def in_place(sample: Any, device: str) -> list[Any]:
        return call(info.inplace_variant, sample, device)[1][:1]

    @torch.no_grad()
    def into_out(sample: Any, device: str) -> list[Any]:
        like = call(info.op, sample, "cpu")[0]
        outs = [torch.empty(0, dtype=t.dtype, device=device) for t in pytree.tree_leaves(like)]
        call(info.op, sample, device, out=outs[0] if isinstance(like, torch.Tensor) else outs)
        return outs

    runs: dict[str, Run] = {"plain": plain}
    if dtype == torch.float32:
        runs |= {"in place": in_place} if info.inplace_variant else {}
        runs |= {"out": into_out} if info.supports_out else {}
    return runs


def _verdict(run: Run, sample: Any, has_values: bool) -> str:
    from jax_ascend.torch_npu import bridge, refusals

    try:
        expected = run(sample, "cpu")
    except Exception:
        return "not run: the CPU refuses"
    try:
        with mock.patch.object(bridge, "run", wraps=bridge.run) as on_chip:
            actual = run(sample, "npu")
        exact = {} if on_chip.called else _EXACT
        for got, want in zip(actual, expected, strict=True):
            if isinstance(want, torch.Tensor) and has_values:
                torch.testing.assert_close(got, want, equal_nan=True, check_device=False, **exact)
            elif isinstance(want, torch.Tensor):
                assert (got.shape, got.dtype) == (want.shape, want.dtype), "shapes differ"
            else:
                assert got == want or got != got, f"{got} is not {want}"
    except refusals.RefusedError:
        return "refused by the chip"
    except Exception as error:
        kind = "DIFFERS" if isinstance(error, AssertionError) else "raises"
        return f"{kind}: {' '.join(str(error).split())[:150]}"
    return "close" if on_chip.called else "same"


def _verdicts(info: Any, count: int) -> Iterator[tuple[str, str]]:
    has_values = not any(part in info.name for part in _UNDEFINED_VALUES)
    for dtype in (dtype for dtype in _DTYPES if info.supports_dtype(dtype, "cpu")):
        is_tracked = dtype == torch.float32 and info.supports_autograd
        samples = list(info.sample_inputs("cpu", dtype, requires_grad=is_tracked))
        for sample in samples[:: -max(len(samples) // count, 1)][:count]:
            for mode, run in _runs(info, dtype).items():
                yield f"{dtype}, {mode}", _verdict(run, sample, has_values)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m validation.suites.standin_op_db",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--samples", type=int, default=3, help="for each operator and dtype")
    parser.add_argument("--op", nargs="+", action="extend", metavar="NAME", help="default: all")
    options = parser.parse_args(argv)
    from torch.testing._internal.common_methods_invocations import op_db

    faulthandler.enable()
    warnings.simplefilter("ignore")
    install()
    infos = [info for info in op_db if not options.op or info.name in options.op]
    totals: collections.Counter[str] = collections.Counter()
    for info in infos:
        findings: dict[str, str] = {}
        for where, verdict in _verdicts(info, options.samples):
            kind = verdict.partition(":")[0]
            totals[kind] += 1
            if kind in ("DIFFERS", "raises"):
                findings.setdefault(kind, f"{info.full_name} [{where}] {verdict}")
        for finding in findings.values():
            print(finding, flush=True)
    print(f"{len(infos)} operators:", ", ".join(f"{n} {kind}" for kind, n in totals.items()))
    return 1 if totals["DIFFERS"] or not totals else 0


if __name__ == "__main__":
    sys.exit(main())
