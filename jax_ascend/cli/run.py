"""Apply an operator to tensors in files."""

import argparse
import string
import textwrap
from pathlib import Path

import jax
import numpy as np

from jax_ascend import files, formats
from jax_ascend.calling import OPERATORS
from jax_ascend.cli.options import add_call_arguments, read_call, with_device_types
from jax_ascend.cli.overwriting import add_force_argument, check_output
from jax_ascend.core.display import printable, table
from jax_ascend.core.dtypes import DTYPES
from jax_ascend.core.errors import UserValueError
from jax_ascend.core.tensor import Tensor
from jax_ascend.files import safetensors_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="a .safetensors file to write"
    )
    add_force_argument(parser, "-o")


@with_device_types
def run(arguments: argparse.Namespace) -> int:
    operator, args, kwargs, paths = read_call(arguments)
    bound = operator.bind(*args, **kwargs)
    call = operator.prepare(bound)
    if arguments.output is not None:
        safetensors_file.check_suffix(arguments.output)
        check_output(arguments.output, paths, force=arguments.force, is_ours=_holds_results)
    specs = {name: result.spec for name, result in call.results.items()}
    # Plain inputs give plain results, which would forget their logical dtypes.
    results = {
        name: Tensor.tree_unflatten(spec.layout, [storage])
        for (name, spec), storage in zip(specs.items(), jax.tree.leaves(call(bound)), strict=True)
    }
    if arguments.output is not None:
        files.save(arguments.output, results, inputs=paths, force=arguments.force)
    rows = [(name, spec.text, _statistics(results[name])) for name, spec in specs.items()]
    print(f"{operator.name} on {call.soc.name}\n{textwrap.indent(table(rows), '  ')}")
    if arguments.output is not None:
        print(printable(f"wrote {arguments.output}"))
    return 0


def _holds_results(path: Path) -> bool:
    """Whether a file has all of an operator's results, each with its type, and nothing else."""
    try:
        index = safetensors_file.index_safetensors(path)
        is_labelled = all(describe().is_labelled for describe in index.values())
    except UserValueError:
        return False
    # The items of a list are numbered, and so are some results' own names.
    stems = {name.rstrip(string.digits) for name in index}
    return is_labelled and any(
        stems == {name.rstrip(string.digits) for name in operator.results}
        for operator in OPERATORS.values()
    )


def _statistics(tensor: Tensor) -> str:
    """The range of the finite values, and a count of the others."""
    if 0 in tensor.shape:
        return "empty"
    values = _values(tensor)
    finite = np.isfinite(values)
    notes = []
    if finite.any():
        kept = values if finite.all() else values[finite]
        label, kept = ("magnitudes ", abs(kept)) if np.iscomplexobj(kept) else ("", kept)
        style = ".6g" if kept.dtype.kind == "f" else "d"
        notes.append(f"{label}{kept.min().item():{style}} to {kept.max().item():{style}}")
    if not finite.all():
        nan = np.count_nonzero(np.isnan(values))
        counts = {"NaN": nan, "infinite": np.count_nonzero(~finite) - nan}
        notes += [f"{count} {kind}" for kind, count in counts.items() if count]
    return ", ".join(notes)


def _values(tensor: Tensor) -> np.ndarray:
    info = DTYPES[str(tensor.dtype)]
    if not info.is_native:
        return np.asarray(formats.decode(formats.unpack(tensor), info.name))
    values = np.asarray(tensor)
    is_narrow_float = "float" in info.name and values.itemsize < 4
    return values.astype(np.float32) if is_narrow_float else values
