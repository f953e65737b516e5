"""Mutation fuzzing of the file readers and the command line, on files made here.

    python -m validation.suites.fuzz_inputs [--seconds 60] [--seed 0] [--only files|commands]

A case passes if it works, or if jax_ascend itself refuses it, promptly and under a memory cap.
Any error that is no `UserError` is a finding. `--seed S --case N` repeats one case.
"""

import argparse
import collections
import contextlib
import importlib.util
import io
import itertools
import random
import re
import resource
import sys
import tempfile
import time
import traceback
import warnings
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import ml_dtypes
import numpy as np

import jax_ascend as ja
from jax_ascend import files
from jax_ascend.calling import OPERATORS, Kind
from jax_ascend.cli import check, run
from jax_ascend.core.dtypes import DTYPES
from jax_ascend.core.errors import UserError

_MEMORY_CAP = 4 * 2**30
_SLOW_SECONDS = 5
_REFUSALS = (UserError, FileNotFoundError)

_NUMBERS = [0, 1, -1, 2, 3, 7, 16, 29, 32, 40, 64, 255, 296, 2**31, 2**40, 2**63, 2**64, 10**400]
_TOKENS = [
    *",:@=[]()'\"-.²٣é\\\0\n",
    *["None", "True", "null", "[]", "{}", "()", "1e999", "nan", "1j"],
    *["O", "V0", "V1", "V2", "f1", "U9", "M8", "c16", "F4", "BOOL", "F6_E2M3"],
    *["int4", "e2m1", "complex128", "FRACTAL_NZ", "NC1HWC0"],
    *["", "(" * 300, "[" * 3000, "1," * 40, "-" * 3000],
]
_DTYPES = [*DTYPES, "bf16", "F16", "e2m1"]
_FORMATS = ["NZ", "ND", "NCHW", "NC1HWC0", "FRACTAL_Z", "NDC1HWC0", "29"]
_WORDS = {
    Kind.DTYPE: [*_DTYPES, "296", "1"],
    Kind.FORMAT: _FORMATS,
    Kind.TEXT: ["rint", "floor", "pertensor", "perchannel", "half", "interleave"],
    Kind.BOOL: ["True", "false", "0"],
    Kind.BOOLS: ["[True,False]", "1,1", "[]"],
    Kind.INTS: ["1", "[1,-1]", "(0,)", "[]", "1,1,32"],
}


def make_seeds(folder: Path) -> list[Path]:
    """Writes a small valid file of every kind."""
    values = np.arange(128, dtype=np.float32).reshape(2, 64)
    half = values.astype(ml_dtypes.bfloat16)
    for dtype in ("bfloat16", "float8_e5m2", "float8_e4m3fn", "float4_e2m1fn"):
        np.save(folder / f"{dtype}.npy", values.astype(getattr(ml_dtypes, dtype)))
    np.save(folder / "swapped.npy", np.asfortranarray(values, ">c8"))
    np.savez(folder / "stored.npz", x=half, y=np.int64(3))
    np.savez_compressed(folder / "deflated.npz", x=values, y=values > 3)
    y, mxscale = ja.dynamic_mx_quant(ja.Tensor(half))
    tiled, wide = ja.format_cast(half, "NZ"), values.astype(complex)
    files.save(folder / "saved.safetensors", {"x": tiled, "y": y, "s": mxscale, "c": wide})
    half.tofile(folder / "raw.bin")
    for name, fields in {
        "atb": "format=2\ndtype=27\ndims=2,16",
        "atb_fp4": "format=2\ndtype=40\ndims=2,64",
        "atb_nz": "format=29\ndtype=2\ndims=2,1,16,32",
    }.items():
        size = 1024 if name == "atb_nz" else 64
        header = f"$Version=1.0\n$Object.Count=1\n{fields}\n$Object.data=0,{size}\n$End=1\n"
        (folder / f"{name}.bin").write_bytes(header.encode() + bytes(size))
    if importlib.util.find_spec("torch"):
        import torch

        x = torch.from_numpy(values)
        torch.save(
            {"x": x.bfloat16().T, "y": [x.to(torch.float8_e4m3fn)[:, 1::2]]}, folder / "t.pt"
        )
    return sorted(folder.iterdir())


def mutate(data: bytes, rng: random.Random) -> bytes:
    """One to three edits, most of them near the start, where headers are."""
    for _ in range(rng.choice([1, 1, 2, 3])):
        at = rng.randint(0, min(len(data), rng.choice([16, 128, 512, len(data)])))
        words = [match.span() for match in re.finditer(rb"[0-9]+|[A-Za-z][\w]*", data[:1024])]
        start, stop = rng.choice(words or [(0, 0)])
        number = rng.choice(_NUMBERS)
        start, stop, patch = rng.choice(
            [
                (at, at + 1, rng.randbytes(1)),
                (at, at + 4, (number % 2**32).to_bytes(4, "little")),
                (at, rng.choice([at + 1, len(data)]), b""),
                (at, at, rng.choice(_TOKENS).encode()),
                (start, stop, rng.choice(_TOKENS).encode()),
                (start, stop, str(number).encode()),
            ]
        )
        data = data[:start] + patch + data[stop:]
    return data


def mutate_inside(data: bytes, rng: random.Random) -> bytes:
    """Keeps lengths and checksums right, so that the damage gets past them."""
    if data.startswith(b"PK"):
        rebuilt = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(rebuilt, "w") as new:
            victim = rng.choice([old.namelist()[0], rng.choice(old.namelist())])
            for member in old.infolist():
                body = old.read(member)
                new.writestr(
                    member, mutate_inside(body, rng) if member.filename == victim else body
                )
        return rebuilt.getvalue()
    is_npy = data.startswith(b"\x93NUMPY")
    if not is_npy and data[8:10] != b'{"':
        return mutate(data, rng)
    at, width = (8, 2) if is_npy else (0, 8)
    end = at + width + int.from_bytes(data[at : at + width], "little")
    header = mutate(data[at + width : end], rng)
    return data[:at] + len(header).to_bytes(width, "little") + header + data[end:]


def file_case(seeds: Sequence[Path], rng: random.Random) -> tuple[str, Callable[[], object]]:
    seed = rng.choice(seeds)
    path = seed.with_name(f"mutant{seed.suffix}")
    data = seed.read_bytes()
    path.write_bytes(rng.choice([mutate, mutate_inside, mutate_inside, lambda d, _: d])(data, rng))
    name = rng.choice([":x", ":y", ":y.0"]) if seed.suffix not in (".npy", ".bin") else ""
    suffix = name + rng.choice(["", "", f":{rng.choice(_DTYPES)}", f":{_type(rng)}"])
    read = rng.choice([lambda: files.load(f"{path}{suffix}"), lambda: files.load_all(path)])
    return f"{seed.name}{suffix}", read


def command_case(seeds: Sequence[Path], rng: random.Random) -> tuple[str, Callable[[], object]]:
    operator = OPERATORS[rng.choice(sorted(OPERATORS))]
    command = run if rng.random() < 0.1 else check
    inputs, settings = [], []
    for name, parameter in operator.parameters.items():
        if not parameter.holds_tensors:
            text = str(rng.choice(_WORDS.get(parameter.kind, _NUMBERS)))
        elif command is run or rng.random() < 0.1:
            text = str(rng.choice(seeds)) + rng.choice(["", "", ":x", ":y"])
        else:
            text = rng.choice(["bf16[2,64]", "bf16[64]", _type(rng)])
        if rng.random() < 0.15:  # Paths are left whole, so that a case stays among our files.
            folder, slash, tail = text.rpartition("/")
            text = folder + slash + _mutate_text(tail, rng)
        declared = operator.signature.parameters[name]
        if declared.default is declared.empty:
            inputs.append(text)
        elif rng.random() < 0.25:
            settings.append(f"{name}={text}")
    soc = rng.choice([None, None, "a2", "310p", _mutate_text("Ascend950PR_9579", rng)])
    arguments = argparse.Namespace(
        op=operator.name, inputs=inputs, settings=settings, soc=soc, output=None
    )
    arguments.json = rng.random() < 0.5
    return f"{command.__name__} {vars(arguments)}", lambda: command.run(arguments)


def _mutate_text(text: str, rng: random.Random) -> str:
    return mutate(text.encode(), rng).decode(errors="replace").replace("/", "")


def _type(rng: random.Random) -> str:
    extents = [2, 64, 64, rng.choice(_NUMBERS)]
    shape = ",".join(str(rng.choice(extents)) for _ in range(rng.choice([0, 1, 2, 2, 3, 4, 9])))
    return f"{rng.choice(_DTYPES)}[{shape}]" + rng.choice(["", "", f"@{rng.choice(_FORMATS)}"])


def outcome(case: Callable[[], object]) -> str:
    """Either "worked", "refused", or a finding."""
    started = time.process_time()
    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            case()
        result = "worked"
    except Exception as error:
        result = _judge(error)
    return "slow" if time.process_time() - started > _SLOW_SECONDS else result


def _judge(error: BaseException) -> str:
    if isinstance(error, _REFUSALS):
        return "refused"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"


def _cap_memory() -> None:
    """JAX and torch reserve much address space, so the cap is on top of what is in use."""
    with contextlib.suppress(FileNotFoundError):  # Only Linux has this file.
        in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        hard = resource.getrlimit(resource.RLIMIT_AS)[1]
        resource.setrlimit(resource.RLIMIT_AS, (in_use + _MEMORY_CAP, hard))


def main() -> int:
    makers = {"files": file_case, "commands": command_case}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=makers)
    parser.add_argument("--case", type=int, help="repeat this case, and show any traceback")
    options = parser.parse_args()
    counts: collections.Counter[str] = collections.Counter()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        seeds = make_seeds(Path(folder))
        _cap_memory()
        deadline = time.monotonic() + options.seconds
        for number in itertools.count(options.case or 0):
            kind = list(makers)[number % len(makers)]
            if options.only not in (None, kind):
                continue
            description, case = makers[kind](seeds, random.Random(f"{options.seed}/{number}"))
            if options.case is not None:
                print(description, case(), sep="\n")
                return 0
            result = outcome(case)
            if result not in ("worked", "refused") and result not in counts:
                print(f"case {number}: {result}: {description:.300}", flush=True)
            counts[result] += 1
            if time.monotonic() > deadline:
                break
    print(", ".join(f"{count} {result}" for result, count in counts.most_common()))
    return 1 if set(counts) - {"worked", "refused"} else 0


if __name__ == "__main__":
    sys.exit(main())
