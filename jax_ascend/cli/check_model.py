"""Ask whether vllm-ascend would start a model on each chip, without reading its weights."""

import argparse
import json

from jax_ascend.cli.evaluate import add_model_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--soc", metavar="CHIP", help="the chip (default: one of each family)")
    parser.add_argument(
        "--tp", type=int, default=1, metavar="N", help="cards in tensor parallelism (default: 1)"
    )
    parser.add_argument(
        "--dp", type=int, default=1, metavar="N", help="copies in data parallelism (default: 1)"
    )
    parser.add_argument(
        "--expert-parallel", action="store_true", help="give each card whole experts"
    )
    parser.add_argument(
        "--scheme", metavar="S", help="check the model as if so quantised, from config.json alone"
    )
    parser.add_argument(
        "--dtype", metavar="T", help="serve it as float16 or bfloat16 (default: its own type)"
    )
    parser.add_argument(
        "--memory",
        type=float,
        metavar="GB",
        help="what the weights may take on a card (default: nine tenths of the chip's memory)",
    )
    parser.add_argument(
        "--server",
        action="store_true",
        help="ask the real vLLM and vllm-ascend (default: only if jax_ascend has no rules for it)",
    )
    parser.add_argument("--json", action="store_true", help="print the verdicts as JSON")
    parser.epilog = "It exits with 0 if the model would start on a chip that was checked, else 1."


def run(arguments: argparse.Namespace) -> int:
    from jax_ascend import llm  # Here, so that the other commands do not load it.

    result = llm.check_model(
        arguments.model,
        soc=arguments.soc,
        tp=arguments.tp,
        dp=arguments.dp,
        dtype=arguments.dtype,
        memory=arguments.memory,
        expert_parallel=arguments.expert_parallel,
        scheme=arguments.scheme,
        skip=arguments.skip,
        revision=arguments.revision,
        server=arguments.server,
    )
    print(json.dumps(result.to_dict(), indent=2) if arguments.json else result)
    return 0 if result.starts else 1
