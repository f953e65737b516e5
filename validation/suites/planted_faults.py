"""Plants wrong formulas in a copy of the package, one at a time, and expects the tests to fail.

The second group removes XLA workarounds. Some of those matter only on the oldest JAX we support,
so run this with that one.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]


class Fault(NamedTuple):
    name: str
    module: str
    right: str
    wrong: str
    tests: str


FAULTS = [
    Fault(
        "ties away on every chip",
        "numerics/codecs.py",
        '        if round_mode == "round":\n            bits |= 1',
        "        if True:\n            bits |= 1",
        "ops/quant/test_dynamic_quant.py",
    ),
    Fault(
        "ties to even on the early chips",
        "kernels/quant/scaling.py",
        '"int8", "round"',
        '"int8", "rint"',
        "ops/quant/test_dynamic_quant.py",
    ),
    Fault(
        "nibbles swapped",
        "native/loops.py",
        "nibbles | nibbles >> 4",
        "nibbles << 4 | nibbles >> 8",
        "ops/quant/test_mx_quant.py",
    ),
    Fault(
        "reciprocal for division",
        "kernels/quant/scaling.py",
        "exact.divide(exact.flush(x), exact.flush(factors.step))",
        "exact.multiply(x, exact.divide(1, factors.step))",
        "ops/quant/test_dynamic_quant.py",
    ),
    Fault(
        "norm not rounded before MX",
        "kernels/norm/quantizing.py",
        "quantizer.after_rounding(values, terms[0].dtype)",
        "quantizer(values)",
        "ops/norm/test_norms.py",
    ),
    Fault(
        "sum rounded before the norm",
        "kernels/norm/rms.py",
        "mistakes.SUM.absent(wide, dtype)",
        "exact.widen(total)",
        "ops/norm/test_norms.py",
    ),
    Fault(
        "one A2 scale form for all",
        "ops/quant/dynamic_quant.py",
        "tiling.tiling_key in _A2_KEYS_THAT_MULTIPLY",
        "True",
        "ops/quant/test_dynamic_quant.py",
    ),
    Fault(
        "groups end one row late",
        "kernels/groups.py",
        'side="right"',
        'side="left"',
        "ops/quant/test_dynamic_quant.py",
    ),
    Fault(
        "scale code 0 keeps its block",
        "kernels/quant/mx_scales.py",
        "self.zero_code_clears & (codes == 0)",
        "False & (codes == 0)",
        "ops/quant/test_mx_quant.py",
    ),
    Fault(
        "matmul scale not cut",
        "kernels/matmul/scale_words.py",
        " >> _CUT_BITS << _CUT_BITS",
        "",
        "ops/matmul/test_quant_matmul.py",
    ),
    Fault(
        "value in float32 on every chip",
        "ops/math/addcdiv.py",
        "if keeps_float32 else",
        'if dtype == "float16" or keeps_float32 else',
        "ops/math/test_math_ops.py",
    ),
    Fault(
        "C0 of 16 for bytes",
        "core/storage_formats.py",
        "32 if itemsize == 1 else 16",
        "16",
        "core/test_tensor.py",
    ),
    Fault(
        "divisor in plain sight",
        "numerics/guarded.py",
        "a / opaque(b, a)",
        "a / b",
        "numerics/test_exact.py",
    ),
    Fault(
        "product free to fuse",
        "numerics/flushing.py",
        "add(settled(multiply(a, b)), c)",
        "add(multiply(a, b), c)",
        "numerics/test_exact.py",
    ),
    Fault(
        "results free to regroup",
        "numerics/flushing.py",
        "opaque(operation(a, b))",
        "operation(a, b)",
        "numerics/test_exact.py",
    ),
    Fault(
        "edges fenced by barriers alone",
        "numerics/guards.py",
        "by_platform(as_a_call, program,",
        "by_platform(program, program,",
        "calling/test_sealed_edges.py",
    ),
    Fault(
        "operands may die inside a sealed call",
        "numerics/guards.py",
        "program(inputs), _barriers(jax.tree.leaves(inputs))",
        "program(inputs), []",
        "calling/test_sealed_edges.py",
    ),
    Fault(
        "kernels run in XLA's flushing mode",
        "native/handler.py",
        "_X86_DEFAULT_MODE = 0x1F80",
        "_X86_DEFAULT_MODE = 0x9FC0",
        "ops/test_subnormals.py",
    ),
    Fault(
        "narrow floats moved as floats",
        "core/movement.py",
        "dtype.itemsize > 2",
        "True",
        "ops/math/test_math_ops.py",
    ),
    Fault(
        "squares summed in float32",
        "numerics/reductions.py",
        "x.astype(jnp.float64)",
        "x",
        "numerics/test_exact.py",
    ),
]


def is_caught(fault: Fault, copy: Path) -> bool:
    path = copy / "jax_ascend" / fault.module
    source = path.read_text()
    if fault.right not in source:
        raise LookupError(f"{fault.module} no longer has `{fault.right}`. Update the fault.")
    path.write_text(source.replace(fault.right, fault.wrong))
    command = [sys.executable, "-B", "-m", "pytest", "-xq", "--tb=line", f"tests/{fault.tests}"]
    output = subprocess.run(command, cwd=copy, capture_output=True, text=True).stdout
    path.write_text(source)
    # A crash would show only that the fault is badly planted.
    return "AssertionError" in output or "E   assert" in output


def main() -> int:
    missed = 0
    with tempfile.TemporaryDirectory() as folder:
        for name in ("jax_ascend", "validation", "tests"):
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / name, Path(folder, name), ignore=ignore)
        for name in ("pyproject.toml", "conftest.py"):
            shutil.copy(ROOT / name, folder)
        for fault in FAULTS:
            caught = is_caught(fault, Path(folder))
            missed += not caught
            print(f"{'caught' if caught else 'MISSED'}  {fault.name}", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
