"""Compares `evaluate` with transformers, whose linear layers are fake-quantised for the purpose.

    python -m validation.suites.model_peers [MODEL] [--text FILE] [--max-tokens N]

Needs the `peers` extra. Exits with 1 when a perplexity is further from its peer's than its bound,
or when `generate` passes over a token that transformers finds clearly the likeliest.
"""

import argparse
import importlib.resources
import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import transformers
from torchao.prototype.mx_formats.mx_tensor import MXTensor

from jax_ascend import llm

WINDOW = 512
PROMPTS, PROMPT_TOKENS, NEW_TOKENS = 4, 112, 32  # Decoding crosses into a second block.
CLEAR_LEAD = 0.5  # In logits. bfloat16 alone moves one by up to half of that.

FakeQuantiser = Callable[[torch.Tensor], torch.Tensor]


def fake_int8(x: torch.Tensor) -> torch.Tensor:
    """Symmetric, with a scale per row: per token for inputs, per output channel for weights."""
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-30) / 127
    return torch.round(x.float() / scale) * scale


def fake_mxfp8(x: torch.Tensor) -> torch.Tensor:
    return MXTensor.to_mx(x.contiguous(), torch.float8_e4m3fn, 32).dequantize(torch.float32)


# Each scheme's peer, and the largest relative difference in perplexity.
PEERS: dict[str, tuple[FakeQuantiser | None, float]] = {
    "bf16": (None, 0.02),
    "w8a8": (fake_int8, 0.05),
    "mxfp8": (fake_mxfp8, 0.05),
}


class FakeQuantisedLinear(torch.nn.Module):
    def __init__(self, linear: torch.nn.Linear, fake: FakeQuantiser) -> None:
        super().__init__()
        self.fake, self.weight = fake, fake(linear.weight.detach())
        self.bias = None if linear.bias is None else linear.bias.detach().float()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(self.fake(x), self.weight, self.bias).to(x.dtype)


def peer_perplexity(name: str, ids: torch.Tensor, fake: FakeQuantiser | None) -> float:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    layers = model.model.layers
    for path, module in list(layers.named_modules()):
        if fake and isinstance(module, torch.nn.Linear):
            layers.set_submodule(path, FakeQuantisedLinear(module, fake))
    windows = [window[None] for window in ids.split(WINDOW) if len(window) > 1]
    counts = [window.numel() - 1 for window in windows]
    with torch.no_grad():
        losses = [model(window, labels=window).loss.item() for window in windows]
    return math.exp(sum(loss * n for loss, n in zip(losses, counts, strict=True)) / sum(counts))


def generates_alike(name: str, ids: torch.Tensor) -> bool:
    """Each greedy token is judged by transformers in float32, after the same earlier tokens."""
    prompts = ids.unfold(0, min(PROMPT_TOKENS, len(ids)), PROMPT_TOKENS)[:PROMPTS]
    ours = torch.tensor(llm.load_model(name).generate(prompts.numpy(), NEW_TOKENS).tolist())
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    with torch.no_grad():
        logits = model(torch.cat([prompts, ours], 1)).logits[:, -NEW_TOKENS - 1 : -1]
    shortfall = logits.amax(-1) - logits.gather(-1, ours[..., None])[..., 0]
    print(
        f"{(shortfall == 0).sum()} of {ours.numel()} greedy tokens are transformers'. "
        f"Its choice leads ours by at most {shortfall.max():.3f}, where {CLEAR_LEAD} is allowed."
    )
    return bool(shortfall.max() <= CLEAR_LEAD)


def main(argv: Sequence[str] | None = None) -> int:
    sample = importlib.resources.files(llm).joinpath("evaluation", "sample.txt")
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--text", type=Path, default=sample, help="a UTF-8 file")
    parser.add_argument("--max-tokens", type=int, default=WINDOW)
    arguments = parser.parse_args(argv)

    text = arguments.text.read_text("utf-8-sig")
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    ids = torch.tensor(tokenizer.encode(text, add_special_tokens=False)[: arguments.max_tokens])
    report = llm.evaluate(
        arguments.model,
        text=text,
        schemes=list(PEERS),
        max_tokens=arguments.max_tokens,
        window=WINDOW,
    )
    print(f"{'scheme':8}{'jax_ascend':>12}{'peer':>12}{'difference':>12}{'bound':>8}")
    missed = False
    for scheme, (fake, bound) in PEERS.items():
        ours, peer = report.schemes[scheme].perplexity, peer_perplexity(arguments.model, ids, fake)
        difference = ours / peer - 1
        verdict = "" if abs(difference) <= bound else "  MISSED"
        missed |= bool(verdict)
        print(f"{scheme:8}{ours:12.3f}{peer:12.3f}{difference:+12.2%}{bound:8.0%}{verdict}")
    return int(not generates_alike(arguments.model, ids) or missed)


if __name__ == "__main__":
    sys.exit(main())
