"""Holds `check-model`'s own rules to the real server, on samples, broken copies and splits.

    python -m validation.suites.vllm.rules [--folder CHECKPOINTS] [--soc CHIP] [NAME ...]

The two must give one answer, and weights of one size, unless the case names a cause. ascend310p
serves every model as float16, unless the case has a type of its own. Exits with 1 on any other
difference, and if a gap of the stand-in's hides an answer.
"""

import argparse
import collections
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from jax_ascend import llm
from jax_ascend.llm.deployment import real_server, trials
from jax_ascend.llm.deployment.trials import Outcome, Trial
from validation.suites.vllm import isolation, rule_cases
from validation.suites.vllm.families import as_trial
from validation.suites.vllm.rule_cases import Case

# The server also keeps rotary tables and masks, and on ascend950 a second copy of MLA's inputs.
_SHARE_OF_WEIGHTS, _BYTES_OF_TABLES = 0.02, 16 << 20
_BYTES_OF_FUSED_PROLOGS = 64 << 20


def compared(case: Case, own: llm.Verdict, trial: Trial, outcome: Outcome) -> tuple[str, str]:
    """A word for how the two compare, and what there is to add."""
    server = real_server.verdict(outcome, trial.memory)
    stops = [*server.problems, *filter(None, [outcome.gap])]
    said = f"rules: {_reasons(own.problems)}\n    server: {_reasons(stops)}"
    if server.starts and not own.starts and (cause := case.cause_on(trial.soc)):
        return "explained", cause
    if server.starts and outcome.gap:
        return "UNDECIDED", said
    if server.starts != own.starts:
        return "DIFFERENT", said
    if not own.starts:
        return "both no", server.problems[0].reason
    ours, theirs = own.weight_bytes_per_card, server.weight_bytes_per_card
    extra = _BYTES_OF_TABLES + _BYTES_OF_FUSED_PROLOGS * ("npu_mla_prolog_v3" in outcome.unchecked)
    if ours and theirs and abs(ours - theirs) > _SHARE_OF_WEIGHTS * theirs + extra:
        return "DIFFERENT", f"The weights take {ours} bytes by the rules, but {theirs}."
    return "both yes", ""


def _reasons(problems: Sequence[llm.Problem]) -> str:
    return " ".join(problem.reason for problem in problems) or "yes"


def run(cases: list[Case], chips: list[str], samples: Path | None, work: Path) -> bool:
    wanted: list[tuple[Case, llm.Verdict, Trial]] = []
    for index, case in enumerate(cases):
        case.write(model := work / str(index), samples)
        for soc in (soc for soc in case.chips if soc in chips):
            options = {"dtype": "float16" if soc == rule_cases.P310 else None, **case.options}
            own = llm.check_model(model, soc=soc, **options).chips[soc]
            wanted.append((case, own, as_trial(model, work / f"{index}-{soc}", soc, options)))
    counts = collections.Counter[str]()
    outcomes = trials.run([trial for *_, trial in wanted])
    for (case, own, trial), outcome in zip(wanted, outcomes, strict=True):
        word, remark = compared(case, own, trial, outcome)
        counts[word] += 1
        print(f"{word:10}{trial.soc:13}{case.name}" + f"\n    {remark}" * bool(remark))
    print(", ".join(f"{word}: {count}" for word, count in counts.most_common()))
    return not any(word.isupper() for word in counts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="how the cases' names start (default: all)")
    parser.add_argument("--folder", type=Path, help="holds one folder for each sample")
    parser.add_argument("--soc", choices=rule_cases.CHIPS, help="default: each")
    arguments = parser.parse_args()
    if not isolation.is_inside():
        # Only under a launch can this environment import transformers' models, to make some.
        again = sys.executable, "-m", __spec__.name, *sys.argv[1:]
        return isolation.run(isolation.launch(rule_cases.A2, *again))
    starts = tuple(arguments.names) or ""
    cases = [case for case in rule_cases.cases(arguments.folder) if case.name.startswith(starts)]
    if not cases:
        parser.error("No case has such a name.")
    chips = [arguments.soc] if arguments.soc else list(rule_cases.CHIPS)
    with tempfile.TemporaryDirectory() as work:
        return int(not run(cases, chips, arguments.folder, Path(work)))


if __name__ == "__main__":
    sys.exit(main())
