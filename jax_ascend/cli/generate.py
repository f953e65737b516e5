"""Continue a text with a language model, under a scheme or as a quantised checkpoint."""

import argparse

import jax

from jax_ascend.cli.evaluate import add_model_arguments
from jax_ascend.core.display import printable
from jax_ascend.core.errors import UserValueError

_SAMPLING = ("temperature", "top_k", "top_p")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add = parser.add_argument
    add("--prompt", required=True, metavar="TEXT", help="the text to continue")
    add("--scheme", metavar="NAME", help="for a float model, one of evaluate's (default: bf16)")
    add("--soc", metavar="CHIP", help="the chip (default: ascend950)")
    add("--max-tokens", type=int, default=64, metavar="N", help="new ones at most (default: 64)")
    add("--temperature", type=float, metavar="T", help="sample, with the logits divided by T")
    add("--top-k", type=int, metavar="K", help="sample from the K likeliest tokens")
    add("--top-p", type=float, metavar="P", help="sample from the likeliest, up to probability P")
    add("--seed", type=int, metavar="N", help="sample with this seed (default: 0)")
    add("--quiet", action="store_true", help="show no progress")


def run(arguments: argparse.Namespace) -> int:
    from jax_ascend import llm  # Here, so that the other commands do not load it.
    from jax_ascend.llm.checkpoint.contents import Checkpoint
    from jax_ascend.llm.model.generation import Sampling, cache_capacity

    options = {name: value for name in _SAMPLING if (value := vars(arguments)[name]) is not None}
    if not 0 <= (arguments.seed or 0) < 2**32:
        raise UserValueError(f"--seed is {arguments.seed}, but must be from 0 to {2**32 - 1}.")
    if options or arguments.seed is not None:
        options["key"] = jax.random.key(arguments.seed or 0)
    Sampling.checked(**options)  # Before anything is downloaded.
    cache_capacity(1, 1, arguments.max_tokens)

    checkpoint = Checkpoint(arguments.model, arguments.revision)
    tokenizer, stop = checkpoint.tokenizer(), checkpoint.end_tokens()
    prompt = tokenizer.encode(_as_text(arguments.prompt)).ids
    if not prompt:
        raise UserValueError("--prompt gives no token. Pass some text.")
    model = llm.load_model(
        arguments.model,
        arguments.scheme,
        soc=arguments.soc,
        skip=arguments.skip,
        progress=not arguments.quiet,
        revision=arguments.revision,
    )
    (tokens,) = model.generate([prompt], arguments.max_tokens, stop=stop, **options).tolist()
    if min(tokens) < 0:
        raise UserValueError(
            f"{checkpoint.name} gives NaN on {model.soc}: a weight or an activation is not finite "
            "in its type. Choose another scheme or chip, or find the layer with `evaluate`."
        )
    # Decoded alone, the new tokens could lose a leading space.
    text = tokenizer.decode(prompt + [token for token in tokens if token not in stop])
    print("\t".join(map(printable, text.split("\t"))))
    return 0


def _as_text(prompt: str) -> str:
    try:
        prompt.encode()
    except UnicodeEncodeError:
        raise UserValueError(
            "--prompt has bytes that are not text in this terminal's encoding. Pass it as UTF-8."
        ) from None
    return prompt
