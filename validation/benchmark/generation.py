"""A whole model's tokens per second, beside transformers'."""

import functools
import importlib.util
from typing import Any

import numpy as np

from jax_ascend import llm
from validation.benchmark import peers
from validation.benchmark.section import OURS, Row, Section, Settings
from validation.benchmark.timing import Contender, bare, race

_MODEL, _SOC, _PEER = "HuggingFaceTB/SmolLM2-135M", "ascend910b", "transformers"
_SCHEMES = ("w8a8", "bf16")
_PROMPT, _NEW_TOKENS = np.arange(100, 116)[None], 32


def _in_transformers(torch: Any) -> Contender:
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(_MODEL, dtype=torch.bfloat16)
    lengths = {"min_new_tokens": _NEW_TOKENS, "max_new_tokens": _NEW_TOKENS}
    generate = functools.partial(model.generate, do_sample=False, pad_token_id=0, **lengths)
    ids = torch.tensor(_PROMPT)
    return Contender(lambda: generate(ids, attention_mask=torch.ones_like(ids)), lambda _: None)


def _measure(settings: Settings) -> list[Row]:
    contenders = {
        scheme: bare(llm.load_model(_MODEL, scheme, soc=_SOC).generate, _PROMPT, _NEW_TOKENS)
        for scheme in _SCHEMES
    }
    if (torch := peers.torch_beside_jax()) and importlib.util.find_spec(_PEER):
        contenders[_PEER] = _in_transformers(torch)
    times = race(contenders, min(settings.rounds, 3))
    rates = {name: 1e3 * _NEW_TOKENS / milliseconds for name, milliseconds in times.items()}

    def row(scheme: str) -> Row:
        ours: Row = {"scheme": scheme, OURS: rates[scheme]}
        if _PEER not in rates:
            return ours
        return ours | {_PEER: rates[_PEER], "gain": rates[scheme] / rates[_PEER]}

    return [row(scheme) for scheme in _SCHEMES]


SECTION = Section(
    "Generation",
    f"""\
Tokens per second from {_MODEL} as an {_SOC}: {_NEW_TOKENS} greedy tokens after one
prompt of {_PROMPT.size}, whose prefill is included. transformers runs in bfloat16.""",
    _measure,
    position=95,
)
