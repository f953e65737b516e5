"""Starts `vllm serve` with its default options, and questions it with OpenAI's own client.

    python -m validation.suites.vllm.serving [MODEL] [--soc CHIP] [--cards N] [--again]

Without a model it makes a tiny one. Greedy tokens must be those of transformers in float32,
wherever its best logit leads clearly. `--again` starts the server twice, and the second must
compile nothing.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import huggingface_hub
import openai
import psutil

from validation.suites.vllm import isolation

_CLEAR_LEAD = 0.25
_TOKENS = 32
_QUESTION = [{"role": "user", "content": "Tell me about the sea. w5 w17 w250"}]
_PATIENCE_SECONDS = 600


@contextlib.contextmanager
def server(model: str, soc: str, cards: int) -> Iterator[openai.OpenAI]:
    options = ["--additional-config", json.dumps(isolation.NO_BINDING), "-tp", cards]
    command = isolation.launch(soc, "vllm", "serve", model, *options, cards=cards)
    client = openai.OpenAI(base_url="http://127.0.0.1:8000/v1", api_key="none", max_retries=0)
    start = time.monotonic()
    with tempfile.TemporaryFile("a+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            while not _is_ready(client):
                assert process.poll() is None, "The server stopped."
                assert time.monotonic() - start < _PATIENCE_SECONDS, "The server did not start."
                time.sleep(0.5)
            print(f"ready after {time.monotonic() - start:.0f} s")
            yield client
            _check_host(process.pid)
            log.seek(0)
            assert log.read().count("so vLLM runs eagerly") == 1
        except BaseException:
            log.seek(0)
            print(log.read()[-20_000:])
            raise
        finally:
            process.terminate()
            process.wait()


def _is_ready(client: openai.OpenAI) -> bool:
    try:
        return bool(client.models.list().data)
    except openai.APIConnectionError:
        return False


def _check_host(pid: int) -> None:
    processes = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    sockets = [each for process in processes for each in process.net_connections()]
    listening = [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]
    assert {address.ip for address in listening} == {"127.0.0.1"}, listening
    assert all(each.cpu_affinity() == psutil.Process().cpu_affinity() for each in processes)
    assert not (Path.home() / "ascend").exists()
    memory = sum(each.memory_info().rss for each in processes) / 2**30
    print(f"{len(listening)} ports, all on loopback; {memory:.1f} GiB of host memory")


def question(client: openai.OpenAI, model: str) -> tuple[list[int], list[int], list[float]]:
    """The prompt's tokens, the greedy answer's, and their log-probabilities."""
    extra = {"ignore_eos": True, "return_token_ids": True}
    ask = {"model": model, "messages": _QUESTION, "max_tokens": _TOKENS, "extra_body": extra}
    reply = client.chat.completions.create(**ask, temperature=0, logprobs=True, top_logprobs=2)
    (answer,) = reply.choices

    times, pieces = [], []
    for chunk in client.chat.completions.create(**ask, temperature=0, stream=True):
        if piece := chunk.choices[0].delta.content:
            times.append(time.monotonic())
            pieces.append(piece)
    assert len(pieces) > 1
    assert "".join(pieces) == answer.message.content
    print(
        f"{answer.message.content!r}\n{(_TOKENS - 1) / (times[-1] - times[0]):.1f} tokens a second"
    )

    sampling = ask | {"max_tokens": 8, "temperature": 2, "top_p": 0.95, "frequency_penalty": 0.5}
    first, same, other = (
        client.chat.completions.create(**sampling, seed=seed).choices[0].token_ids
        for seed in (1, 1, 2)
    )
    assert first == same != other
    return reply.prompt_token_ids, answer.token_ids, [t.logprob for t in answer.logprobs.content]


def compare(model: str, prompt: list[int], tokens: list[int], logprobs: list[float]) -> None:
    """transformers gets the server's own tokens, so one near tie does not spoil what follows."""
    import torch
    import transformers

    reference = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    with torch.no_grad():
        logits = reference(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
    best, order = logits.topk(2)
    is_clear, is_same = best[:, 0] - best[:, 1] > _CLEAR_LEAD, order[:, 0] == torch.tensor(tokens)
    gap = (logits.log_softmax(-1)[range(_TOKENS), tokens] - torch.tensor(logprobs)).abs().max()
    print(
        f"{is_same.sum()} of {_TOKENS} tokens are transformers'; {is_clear.sum()} lead clearly. "
        f"Log-probabilities are within {gap:.3f}."
    )
    assert is_clear.sum() >= _TOKENS // 8
    assert is_same[is_clear].all()
    assert gap < _CLEAR_LEAD


def _compiled() -> set[tuple[Path, float]]:
    """XLA's programs and the kernels' machine code. Compiling either writes its file."""
    files = Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).rglob("*")
    return {(file, file.stat().st_mtime) for file in files if file.is_file()}


def check(model: str | None, soc: str, cards: int, again: bool) -> None:
    if model is None:
        from validation.suites.vllm import made_models

        made_models.dense(Path(model := tempfile.mkdtemp()))
    with server(model, soc, cards) as client:
        answer = question(client, model)
    compare(model, *answer)
    if again:
        compiled = _compiled()
        with server(model, soc, cards) as client:
            assert question(client, model) == answer
        assert compiled
        assert _compiled() == compiled, _compiled() - compiled
        print("The second launch compiled nothing.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", help="a folder, or a name on the Hugging Face Hub")
    parser.add_argument("--soc", default="Ascend910B3")
    parser.add_argument("--cards", type=int, default=1, help="to split the model over")
    parser.add_argument("--again", action="store_true")
    arguments = parser.parse_args()
    if isolation.is_inside():
        check(arguments.model, arguments.soc, arguments.cards, arguments.again)
        return 0
    if arguments.again:  # `launch` then chooses an empty one, in the new home.
        os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    if arguments.model and not Path(arguments.model).exists():
        huggingface_hub.snapshot_download(
            arguments.model, allow_patterns=["*.json", "*.safetensors"]
        )
    return isolation.run(
        isolation.launch(arguments.soc, sys.executable, "-m", __spec__.name, *sys.argv[1:])
    )


if __name__ == "__main__":
    sys.exit(main())
