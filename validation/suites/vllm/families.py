"""Has the real server judge the most deployed families, and prints the manual's table.

    python -m validation.suites.vllm.families [--soc CHIP] [NAME ...]

Each is at its full size, as W8A8, or as MXFP8 on ascend950. It must get as far as the sizing of the
cache, within the limits below. Exits with 1 if one does not.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from jax_ascend.core.display import table
from jax_ascend.core.soc import resolve_soc
from jax_ascend.llm.checkpoint.contents import Checkpoint
from jax_ascend.llm.deployment import card_memory, real_server, trials
from jax_ascend.llm.deployment.parallelism import Split
from jax_ascend.llm.deployment.report import size_text
from jax_ascend.llm.deployment.trials import Outcome, Stage, Trial
from jax_ascend.nn.schemes import find_scheme
from validation.suites.vllm import isolation
from validation.suites.vllm.family_configs import FAMILIES, Family

_SCHEMES = {"ascend910b": "w8a8", "ascend910_93": "w8a8", "ascend950": "mxfp8"}
_MOST_SECONDS, _MOST_BYTES = 120, 3 * 10**9


def as_trial(model: Path, outline: Path, soc: str, options: dict[str, Any]) -> Trial:
    """What `check_model` would try, given these options."""
    scheme = find_scheme(options["scheme"]) if "scheme" in options else None
    outline.mkdir()
    real_server.write_outline(Checkpoint(model), outline, scheme)
    split = Split(options.get("tp", 1), options.get("expert_parallel", False), options.get("dp", 1))
    memory = int(options.get("memory", 0) * 1e9) or card_memory.usable_memory(resolve_soc(soc))
    labelling = real_server.labelling_of(scheme, options.get("skip", ()))
    return Trial(outline, soc, split, options.get("dtype"), memory, labelling)


def _trial(family: Family, soc: str, folder: Path) -> Trial:
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(family.config))
    return as_trial(folder, folder / "outline", soc, family._asdict() | {"scheme": _SCHEMES[soc]})


def _passes(outcome: Outcome, trial: Trial) -> bool:
    is_cheap = outcome.seconds < _MOST_SECONDS and outcome.host_bytes < _MOST_BYTES
    starts = real_server.verdict(outcome, trial.memory).starts
    return is_cheap and starts and outcome.reached >= Stage.CACHE_SIZING


def run(names: list[str], chips: list[str], work: Path) -> bool:
    wanted = {
        (name, soc): _trial(FAMILIES[name], soc, work / f"{name}-{soc}")
        for name in names
        for soc in chips
    }
    rows, outcomes = [], trials.run(list(wanted.values()))
    for ((name, soc), trial), outcome in zip(wanted.items(), outcomes, strict=True):
        if stop := outcome.refusal or outcome.gap:
            print(f"{name} on {soc}: {stop.reason}")
        figures = size_text(outcome.weight_bytes), f"{outcome.cache_tokens or 0:,}"
        costs = f"{outcome.seconds:.0f} s", size_text(outcome.host_bytes)
        word = "ok" if _passes(outcome, trial) else "MISSED"
        rows.append((name, soc, word, str(outcome.reached), *figures, *costs))
    print(table(rows, ("model", "chip", "", "got through", "weights", "cache", "time", "host")))
    return all(word == "ok" for _, _, word, *_ in rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"of {', '.join(FAMILIES)} (default: all)")
    parser.add_argument("--soc", choices=_SCHEMES, help="default: each")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - FAMILIES.keys():
        parser.error(f"There is no model {', '.join(sorted(unknown))}.")
    if not isolation.is_inside():
        return isolation.run([sys.executable, "-m", __spec__.name, *sys.argv[1:]])
    chips = [arguments.soc] if arguments.soc else list(_SCHEMES)
    with tempfile.TemporaryDirectory() as work:
        return int(not run(arguments.names or list(FAMILIES), chips, Path(work)))


if __name__ == "__main__":
    sys.exit(main())
