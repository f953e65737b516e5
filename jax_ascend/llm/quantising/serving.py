"""Whether a server would start a model that is yet to be quantised, found before the work."""

import sys
import warnings
from collections.abc import Sequence

from jax_ascend.core.soc import resolve_soc
from jax_ascend.llm.checkpoint import written_labels
from jax_ascend.llm.checkpoint.storage_plan import StoragePlan
from jax_ascend.llm.deployment import chip_rules, config_rules
from jax_ascend.llm.deployment.parallelism import Split
from jax_ascend.llm.problems import Problem, Problems, summarise


def as_saved(plan: StoragePlan, soc: str) -> StoragePlan:
    """Refuses a scheme that no server has a label for in its place."""
    labelled = plan.with_layouts(lambda layout, _: written_labels.layout_for(layout.scheme))
    for layer, key, parts in labelled:
        projection = plan.config.projections[key]
        written_labels.require_a_server(
            parts[0].layout, projection, projection.names(layer)[0], soc
        )
    return labelled


def start_problems(plan: StoragePlan, soc: str) -> list[Problem]:
    """On one card, of any size."""
    labelled, problems = as_saved(plan, soc), Problems()
    config_rules.find_in_labels(labelled, problems)
    verdict = chip_rules.judge(labelled, Split(), resolve_soc(soc), sys.maxsize, 0)
    return [*problems, *verdict.problems]


def warn_of_problems(plans: Sequence[StoragePlan], soc: str, known: list[str]) -> list[str]:
    """Gives the reasons, old and new. A server's option or release may mend any, so none stops."""
    known = list(known)
    for problem in (problem for plan in plans for problem in start_problems(plan, soc)):
        if problem.reason not in known:
            known.append(problem.reason)
            where = f" It concerns {summarise(problem.layers)}." if problem.layers else ""
            warnings.warn(
                f"A server would not start this on {soc}. {problem.reason}{where} "
                f"{problem.way_out}",
                stacklevel=3,
            )
    return known
