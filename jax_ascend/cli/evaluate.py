"""Measure what a language model loses under each scheme, or as a quantised checkpoint."""

import argparse
import json
import os
from pathlib import Path

from jax_ascend import plots
from jax_ascend.cli.plot_file import PlotFile, add_plot_argument


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a Llama, Qwen2, Qwen3, Qwen3-MoE or DeepSeek-V3 checkpoint: a Hub name or a folder",
    )
    parser.add_argument("--revision", metavar="REV", help="its branch, tag or commit on the Hub")
    parser.add_argument(
        "--skip",
        type=comma_separated,
        action="extend",
        default=[],
        metavar="PATTERNS",
        help="linear layers that a scheme leaves unquantised, such as 'down_proj,layers.0.*'",
    )


def add_text_arguments(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument(
        "--text",
        type=Path,
        metavar="FILE",
        help=f"the text to {purpose} (default: a short built-in one)",
    )
    parser.add_argument(
        "--encoding", metavar="NAME", help="the text's encoding (default: UTF-8, -16 or -32)"
    )
    parser.add_argument(
        "--max-tokens", type=int, metavar="N", help="take the first N tokens (default: all)"
    )
    parser.add_argument(
        "--window", type=int, default=512, metavar="N", help="tokens per window (default: 512)"
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "--reference",
        metavar="FLOAT",
        help="the float checkpoint that a quantised one was made from",
    )
    add_text_arguments(parser, "score")
    parser.add_argument(
        "--scheme",
        type=comma_separated,
        action="extend",
        metavar="A,B",
        help="for a float model, any of bf16, w8a8, w8a16, w4a8, w4a4, fp8, hif8, mxfp8, mxfp4 "
        "and w4a8-mx (default: all that the chip has)",
    )
    parser.add_argument("--soc", metavar="CHIP", help="the chip (default: ascend950)")
    parser.add_argument("--json", action="store_true", help="print JSON, with every layer's SNR")
    add_plot_argument(parser, "every layer's SNR")
    parser.add_argument("--quiet", action="store_true", help="show no progress")


def run(arguments: argparse.Namespace) -> int:
    from jax_ascend import llm  # Here, so that the other commands do not load it.

    plot = arguments.plot and PlotFile(arguments.plot, _input_paths(arguments), arguments.force)
    report = llm.evaluate(
        arguments.model,
        text=arguments.text,
        encoding=arguments.encoding,
        schemes=arguments.scheme,
        soc=arguments.soc,
        max_tokens=arguments.max_tokens,
        window=arguments.window,
        skip=arguments.skip,
        reference=arguments.reference,
        revision=arguments.revision,
        progress=not arguments.quiet,
    )
    if plot:  # Before printing, which ends the command if the reader has gone.
        plot.write(plots.layer_bars(report))
    print(json.dumps(report.to_dict(), indent=2) if arguments.json else report)
    return 0


def _input_paths(arguments: argparse.Namespace) -> list[Path]:
    names = filter(None, (arguments.model, arguments.reference))
    folders = [Path(os.path.expanduser(name)) for name in names]
    patterns = ("*.json", "*.safetensors")
    checkpoint = [
        path for folder in folders for pattern in patterns for path in folder.glob(pattern)
    ]
    return [*checkpoint, arguments.text] if arguments.text else checkpoint


def comma_separated(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
