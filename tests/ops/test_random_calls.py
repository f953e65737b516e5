"""Seeded random calls, valid and not. A call is refused cleanly, or gives the oracle's result."""

import collections
import os
import random
import re

import jax
import ml_dtypes
import numpy as np
import pytest
from support import E1M2, E2M1, E4M3, E5M2, FAMILIES, assert_same, results_of

import jax_ascend as ja
from jax_ascend.ops.dispatch import OPERATORS
from validation import oracle

# Every call is checked. Accepted ones also run, up to this many for each operator.
CALLS, RUNS = 400, int(os.environ.get("RANDOM_RUNS", "3"))
SEED = int(os.environ.get("RANDOM_SEED", "0"))
FLOATS = ["float16", "bfloat16", "float32"]
ANY_DTYPE = [*FLOATS, "float64", "int8", "uint8", "int32", "int64", "bool", "complex64", E4M3, E5M2]
NARROW = ["int8", "int4", E4M3, E5M2, "hifloat8"]
JUNK = [
    None,
    -1,
    0,
    3,
    296,
    2**70,
    1.5,
    np.nan,
    True,
    "",
    "int8",
    "floor",
    [],
    [1, 2],
    {},
    object(),
]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")


class Maker(random.Random):
    """Makes calls that are mostly valid."""

    def shape(self, least=2, multiple=1):
        leading = self.choices([0, 1, 2, 3, 5], [1, 8, 8, 8, 8], k=self.randint(least - 1, 3))
        return (*leading, multiple * self.choice([0, *range(1, 12)]))

    def tensor(self, shape, dtype):
        if self.random() < 0.03:
            shape = self.choice([(), shape[1:], (*shape, 1), (1,) * 9, self.shape()])
        dtype = self.choice(ANY_DTYPE) if self.random() < 0.03 else dtype
        rng = np.random.default_rng(self.getrandbits(32))
        if dtype in ("int8", "uint8", "int32", "int64"):
            values = rng.integers(1, 100, shape) * rng.choice([-1, 1], shape)
        else:
            values = rng.standard_normal(shape) * 3
        return np.asarray(values).astype(getattr(ml_dtypes, dtype, dtype))

    def maybe(self, value):
        return self.choice([None, value])

    def some(self, **options):
        return {
            name: self.choice(values) for name, values in options.items() if self.random() < 0.6
        }

    def arguments(self, op):
        half, real = self.choice(FLOATS[:2]), self.choice(FLOATS)
        shape = self.shape(multiple=self.choice([1, 2, 8, 32]))
        row, axes, t = shape[-1:], range(-3, 3), self.tensor
        mx = self.some(
            dst_type=[E4M3, E5M2, E2M1, E1M2], round_mode=["rint", "rint", "round", "floor"]
        )
        if op.startswith("dynamic_quant"):
            ends = self.maybe(self.maybe(np.abs(t((3,), "int32")) // 10))
            smooth = t(row if ends is None else (3, *row), half)
            modes = ["pertoken", "pertensor", "perchannel"]
            return {
                "input": t(shape, half),
                "smooth_scales": self.maybe(smooth),
                "group_index": ends,
                **self.some(dst_type=NARROW, quant_mode=modes, dst_type_max=[0, 0, 224]),
            }
        if op == "dynamic_mx_quant":
            more = self.some(
                axis=axes, block_size=[32, 64], scale_alg=[0, 1, 2], dst_type_max=[0, 7, 8]
            )
            return {"input": t(shape, real), **mx, **more}
        if op == "anti_mx_quant":
            source = self.choice([E4M3, E5M2, E2M1, E1M2])
            packed = source in (E2M1, E1M2)
            scales = t((*shape[:-1], -(-row[0] * (1 + packed) // 64), 2), "uint8")
            x = t(shape, "uint8" if packed else source)
            return {"x": x, "mxscale": scales, "src_type": source, **self.some(dst_type=FLOATS)}
        if "rms_norm" in op:
            dtype = half if "quant" in op else real
            names = list(OPERATORS[op].parameters)
            given = {name: t(shape, dtype) for name in names[: names.index("gamma")]}
            given |= {"gamma": t(row, dtype), **self.some(epsilon=[1e-5, 0.1, 0])}
            optional = [n for n in names if n in ("beta", "smooth_scale1", "smooth_scale2")]
            given |= {name: self.maybe(t(row, dtype)) for name in optional}
            if "mx" in op:
                return {**given, **mx, **self.some(scale_alg=[0, 1]), "output_rstd": True}
            masks = [[True, True], [False, True], None]
            return given | (self.some(y_dtype=NARROW, output_mask=masks) if optional else {})
        if op == "swiglu":
            return {"input": t(shape, real), **self.some(dim=axes)}
        if op == "rotary_mul":
            shape = self.shape(3, 2)
            table = (*(self.choice([1, n]) for n in shape[:-1]), shape[-1])
            modes = ["half", "interleave", "quarter", "interleave-half"]
            tables = {"r1": t(table, real), "r2": t(table, real)}
            return {"input": t(shape, real), **tables, **self.some(rotary_mode=modes)}
        if op == "quantize":
            length = self.choice([row, (1,), shape[-2:-1]])
            given = {"input": t(shape, real), "scales": t(length, real)}
            given["zero_points"] = self.maybe(t(length, self.choice([real, "int8"])))
            given["dtype"] = self.choice([*NARROW, "uint8", "int32"])
            return given | self.some(axis=axes, div_mode=[True, False])
        if op == "quant_matmul":
            return self.product()
        if op == "format_cast":
            formats = ["ND", "NHWC", "FRACTAL_NZ", "NC1HWC0", "FRACTAL_Z"]
            return {"x": t(self.shape(1), self.choice(ANY_DTYPE)), "format": self.choice(formats)}
        return self.elementwise(op, self.choice([(), shape, shape]))

    def product(self):
        (m, n), k, t = self.choices([1, 3, 8], k=2), self.choice([8, 64, 72]), self.tensor
        left, right = self.choice([("int8",) * 2, ("int32",) * 2, (E4M3, E5M2), (E4M3, "uint8")])
        per_word = {"int32": 8, "uint8": 2}
        batch = self.choice([(), (), (2,)])
        given = {
            "x1": t((*batch, m, k // per_word.get(left, 1)), left),
            "x2": t((k // per_word.get(right, 1), n), right),
            "scale": t(self.choice([(n,), (1,)]), self.choice(["float32", "bfloat16"])),
            "pertoken_scale": self.maybe(t((m,), "float32")),
            "bias": self.maybe(t((n,), self.choice([*FLOATS, "int32"]))),
            "output_dtype": self.choice([*FLOATS, "int32"]),
        }
        if left == E4M3 and self.random() < 0.7:
            pairs = -(-k // 64)
            given["scale"] = np.full((pairs, n, 2), 126, np.uint8)
            given["pertoken_scale"] = np.full((m, pairs, 2), 124, np.uint8)
            given |= {"scale_dtype": 293, "pertoken_scale_dtype": 293, "group_sizes": [1, 1, 32]}
            given["x2_dtype"] = E2M1 if right == "uint8" else None
        return given

    def elementwise(self, op, shape):
        dtypes = [*FLOATS, "float64", "int64"]
        given = {"x": self.tensor(shape, self.choice([*dtypes, "bool", "complex64", "int8"]))}
        if op.startswith("addcdiv"):
            for name in ("tensor1", "tensor2"):
                given[name] = self.tensor(shape[self.randint(0, 2) :], self.choice(dtypes))
            given |= self.some(value=[2, -0.3, True, np.float16(0.1)])
        if op == "roll":
            dims = self.choices(range(-2, 2), k=self.randint(0, 3))
            given |= {"dims": dims, "shifts": self.choices(range(-40, 40), k=len(dims) or 1)}
        if not op.endswith("_") and self.random() < 0.3:
            given["out"] = self.tensor(shape, self.choice(ANY_DTYPE))
        return given

    def as_view(self, value):
        """The same values behind reversed, transposed strides."""
        if not isinstance(value, np.ndarray) or value.size < 2 or self.random() < 0.7:
            return value
        storage = np.flip(value.T).copy()
        strides = [-stride // value.itemsize for stride in storage.T.strides]
        return ja.Tensor(storage, shape=value.shape, strides=strides, offset=value.size - 1)


def outcome(function):
    """What a call returns, or the class and text of a permitted error."""
    try:
        return function()
    except (ja.AclnnError, NotImplementedError, TypeError) as error:
        if type(error) is TypeError and not re.match(r"\w+: `\w+` (must be|is) ", str(error)):
            raise
        return type(error), str(error)


def check_values(op, got, given, soc):
    if op == "format_cast":
        return assert_same(got.storage, oracle.format_cast(**given, soc=soc))
    lent = {}
    if "rstd" in OPERATORS[op].results:
        lent = {"rstd": np.asarray(got[OPERATORS[op].results.index("rstd")])}
        want = getattr(oracle, op)(**given, soc=soc)[OPERATORS[op].results.index("rstd")]
        assert_same(lent["rstd"], want, {"rtol": 1e-6, "atol": 0})
    elif op == "add_rms_norm_dynamic_quant" and given["x1"].size:
        norm = ja.add_rms_norm(given["x1"], given["x2"], given["gamma"], given.get("epsilon", 1e-6))
        lent = {"rstd": np.asarray(norm[1])}
    want = getattr(oracle, op)(**given, **lent, soc=soc)
    has_free_bits = op.startswith(("exp", "addcdiv", "swiglu")) or (
        op == "quant_matmul" and given["x1"].dtype.kind != "i"
    )
    if not has_free_bits or want.dtype.kind == "i":
        return assert_same(got, want)
    dtypes = [want.dtype, *(v.dtype for v in given.values() if isinstance(v, np.ndarray))]
    step = 2**-7 if any(dtype.name in FLOATS[:2] for dtype in dtypes) else 1e-5
    return assert_same(got, want, {"rtol": step, "atol": 1e-4})


@pytest.mark.parametrize("op", OPERATORS)
def test_random_calls(op):
    maker, function, seen = Maker(f"{op} {SEED}"), getattr(ja, op), collections.Counter()
    for _ in range(CALLS):
        given, soc = maker.arguments(op), maker.choice([*FAMILIES, *FAMILIES[-1:] * 4])
        has_junk = maker.random() < 0.2
        if has_junk:
            given[maker.choice(list(OPERATORS[op].parameters))] = maker.choice(JUNK)
        arguments = {name: maker.as_view(value) for name, value in given.items()}
        tensors = {n: v for n, v in arguments.items() if isinstance(v, np.ndarray | ja.Tensor)}

        def call(tensors, arguments=arguments, soc=soc):
            return function(**arguments | tensors, soc=soc)

        plan = outcome(lambda a=arguments, soc=soc: ja.plan(function, **a, soc=soc))
        seen[type(plan)] += 1
        with jax.enable_x64(True):  # Or JAX narrows 64-bit arguments of `jit` before we see them.
            if not isinstance(plan, ja.Plan):
                assert outcome(lambda t=tensors: call(t)) == plan
                assert outcome(lambda t=tensors: jax.eval_shape(call, t)) == plan
                continue
            if has_junk or seen["runs"] >= RUNS:
                continue
            seen["runs"] += 1
            batch = jax.tree.map(lambda a: a[None], tensors)
            mapped = jax.tree.map(lambda a: np.asarray(a)[0], jax.jit(jax.vmap(call))(batch))
        print(op, soc, {n: getattr(v, "shape", v) for n, v in given.items()})
        got = plan()
        check_values(op, got, given, soc)
        check_values(op, mapped, given, soc)
        shapes = [leaf.shape for leaf in jax.tree.leaves(plan.outputs)]
        assert [leaf.shape for leaf in results_of(tuple(jax.tree.leaves(got)))] == shapes
    assert seen["runs"] == RUNS or seen[ja.Plan] > 30
    assert seen[tuple] > 30
