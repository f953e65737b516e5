"""Calibrate, smooth and quantise a language model, and write a checkpoint for vllm-ascend."""

import argparse
import json

from jax_ascend.cli.evaluate import add_model_arguments, add_text_arguments, comma_separated
from jax_ascend.core.display import printable
from jax_ascend.core.errors import UserValueError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add = parser.add_argument
    add("-o", "--output", metavar="FOLDER", help="where to write the checkpoint")
    add("--force", action="store_true", help="replace a checkpoint that is in that folder")
    add(
        "--scheme",
        default="w8a8",
        metavar="NAME",
        help="w8a8 (the default), w8a8-static, w8a16, w4a8, w4a4, fp8, mxfp8, mxfp4 or w4a8-mx",
    )
    add("--soc", metavar="CHIP", help="the chip (default: ascend950)")
    add("--dtype", metavar="TYPE", help="bfloat16 or float16 (default: the model's, if it serves)")
    add_text_arguments(parser, "calibrate on")
    add(
        "--smooth",
        type=_strength,
        default="auto",
        metavar="STRENGTH",
        help="none, from 0 to 1, or auto, which searches for each layer's (default: auto)",
    )
    add(
        "--layers",
        type=_assignments,
        action="extend",
        default=[],
        metavar="PATTERN=SCHEME",
        help="layers with another scheme, such as 'down_proj=w8a16,layers.0.*=float'",
    )
    add("--kv-cache", choices=["int8"], help="give the model an int8 cache")
    add("--max-kl", type=float, metavar="NATS", help="find a small mix within this KL divergence")
    add(
        "--fallback",
        type=comma_separated,
        action="extend",
        metavar="A,B",
        help="the schemes that --max-kl moves layers to (default: 8 bits, and then float)",
    )
    add("--sensitivity", action="store_true", help="rank the layers by what each costs")
    add(
        "--rank-tokens",
        type=int,
        default=1024,
        metavar="N",
        help="rank the layers on the first N tokens (default: 1024)",
    )
    add("--json", action="store_true", help="print JSON, with every layer's figures")
    add("--quiet", action="store_true", help="show no progress")


def run(arguments: argparse.Namespace) -> int:
    from jax_ascend import llm  # Here, so that the other commands do not load it.

    if not (arguments.output or (arguments.sensitivity and arguments.output is None)):
        raise UserValueError("Name a folder to write with -o, or ask only for --sensitivity.")
    layers: dict[str, str] = {}
    for pattern, scheme in arguments.layers:
        layers.pop(pattern, None)  # A pattern that is repeated counts where it comes last.
        layers[pattern] = scheme
    result = llm.quantize(
        arguments.model,
        arguments.scheme,
        output=arguments.output,
        soc=arguments.soc,
        text=arguments.text,
        encoding=arguments.encoding,
        max_tokens=arguments.max_tokens,
        window=arguments.window,
        smooth=arguments.smooth,
        layers=layers,
        skip=arguments.skip,
        kv_cache=arguments.kv_cache,
        max_kl=arguments.max_kl,
        fallbacks=arguments.fallback,
        sensitivity=arguments.sensitivity,
        rank_tokens=arguments.rank_tokens,
        dtype=arguments.dtype,
        revision=arguments.revision,
        force=arguments.force,
        progress=not arguments.quiet,
    )
    print(json.dumps(result.to_dict(), indent=2) if arguments.json else result)
    if arguments.output and not arguments.json:
        print(f"wrote {printable(arguments.output)}")
    return 0


def _strength(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text.lower()


def _assignments(text: str) -> list[tuple[str, str]]:
    pairs = [item.partition("=") for item in comma_separated(text)]
    if not all(pattern and scheme for pattern, _, scheme in pairs):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form 'down_proj=w8a16'")
    return [(pattern.strip(), scheme) for pattern, _, scheme in pairs]
