"""Make seeded inputs, and write them and the results as raw files for a kernel's test."""

import argparse
import os
import textwrap
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jax_ascend.calling.domains import first_fault
from jax_ascend.calling.results import flattened
from jax_ascend.cli import manifest
from jax_ascend.cli.options import (
    add_call_arguments,
    is_tensor_argument,
    read_call,
    with_device_types,
)
from jax_ascend.comparison.drawing import drawn
from jax_ascend.core.display import printable, table
from jax_ascend.core.errors import UserValueError
from jax_ascend.core.spec import Spec
from jax_ascend.core.tensor import Tensor
from jax_ascend.files.atomic import write_together


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser)
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    parser.add_argument(
        "--special", action="store_true", help="plant ties, a zero row, extremes, infinity and NaN"
    )
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="the folder to write to"
    )
    parser.add_argument("--force", action="store_true", help="replace the files of an earlier run")
    parser.epilog = "A type such as 'f16[100,200]' gets seeded values. A file gives its own."


@with_device_types
def run(arguments: argparse.Namespace) -> int:
    if arguments.seed < 0:
        raise UserValueError(f"--seed is {arguments.seed}, but must not be negative.")
    operator, args, kwargs, input_paths = read_call(arguments, allows_types=True)
    bound = operator.bind(*args, **kwargs)
    call = operator.prepare(bound)
    described = vars(operator.describe(bound))
    given = [
        name
        for name, parameter in operator.parameters.items()
        if is_tensor_argument(parameter, bound[name])
        and parameter.is_read
        and described[name] is not None
    ]
    specs = flattened({f"in_{name}": described[name] for name in given})
    specs |= {f"out_{name}": result.spec for name, result in call.results.items()}
    paths = {stem: arguments.output / f"{stem}.bin" for stem in specs}
    stale = _earlier_files(arguments.output, arguments.force)

    def filled(name: str, spec: Spec, value: Any) -> Any:
        def values(storage: Any) -> Any:
            if not isinstance(storage, jax.ShapeDtypeStruct):
                return storage
            # Each tensor has its own stream, so adding one changes no other.
            random = np.random.default_rng([arguments.seed, *spec.name.encode()])
            is_data = spec.rank > 1 or name == given[0]
            return drawn(spec, random, call.recipe.domains.get(name), arguments.special and is_data)

        return jax.tree.map(values, value)

    for name in given:
        if isinstance(described[name], Spec):
            bound[name] = filled(name, described[name], bound[name])
        else:
            bound[name] = [
                filled(name, *each) for each in zip(described[name], bound[name], strict=True)
            ]
    operator.prepare(bound)  # Some checks need the values.
    arrays = flattened({f"in_{name}": bound[name] for name in given})
    arrays |= dict(
        zip([f"out_{name}" for name in call.results], jax.tree.leaves(call(bound)), strict=True)
    )

    arguments.output.mkdir(parents=True, exist_ok=True)
    stored = {
        paths[stem]: np.asarray(value.storage if isinstance(value, Tensor) else value)
        for stem, value in arrays.items()
    }
    passed = dict(zip(operator.parameters, args, strict=False)) | kwargs
    description = manifest.encode(operator, call, passed, arguments.seed)
    stored[arguments.output / manifest.MANIFEST.file] = np.frombuffer(description, np.uint8)
    write_together(stored, inputs=input_paths, force=arguments.force)

    rows = [[paths[stem].name, spec.text, ""] for stem, spec in specs.items()]
    fault = first_fault(call.recipe.domains, bound)
    for row, (name, result) in zip(rows[-len(call.results) :], call.results.items(), strict=True):
        part = call.defined_part(name, bound)
        if fault:
            row[-1] = f"a chip leaves it undefined, as {fault}"
        elif not result.is_defined or (part is not None and not part.all()):
            row[-1] = "a chip leaves it undefined" + " in part" * result.is_defined
    print(f"{operator.name} on {call.soc.name}, seed {arguments.seed}")
    print(textwrap.indent(table(rows), "  "))
    print(printable(f"wrote {len(rows)} files and a manifest to {arguments.output}"))
    if others := [path.name for path in stale if path not in paths.values()]:
        print(printable(f"left from an earlier run, and no part of this call: {', '.join(others)}"))
    return 0


def _earlier_files(folder: Path, force: bool) -> list[Path]:
    if os.path.lexists(folder) and not folder.is_dir():
        raise UserValueError(f"{folder} is not a folder. Name one with -o.")
    earlier = sorted([*folder.glob("in_*.bin"), *folder.glob("out_*.bin")])
    is_foreign = (folder / manifest.MANIFEST.file).exists() and not manifest.MANIFEST.is_in(folder)
    if is_foreign:
        raise UserValueError(
            f"{folder} holds a {manifest.MANIFEST.file} that `golden` did not write. Name another "
            "folder, or move that file."
        )
    if earlier and not force:
        raise UserValueError(
            f"{folder} already holds {', '.join(path.name for path in earlier[:4])}. Name another "
            "folder, or pass --force to replace files of the same name."
        )
    return earlier
