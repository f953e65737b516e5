"""From a checkpoint to a `Model`, with every refusal before the first weight is read."""

import dataclasses
import os
import warnings
from collections.abc import Sequence

from jax_ascend.core.checks import not_implemented
from jax_ascend.core.errors import UserValueError
from jax_ascend.llm.checkpoint import chip_fitting, layouts
from jax_ascend.llm.checkpoint.contents import Checkpoint
from jax_ascend.llm.checkpoint.labels import Labels, read_labels
from jax_ascend.llm.checkpoint.skip_patterns import Skipped, select
from jax_ascend.llm.checkpoint.storage_plan import StoragePlan
from jax_ascend.llm.checkpoint.tensor_inventory import KV_SCALE, NORM_COPY, Inventory, report_spare
from jax_ascend.llm.checkpoint.weight_reader import read_model
from jax_ascend.llm.model.config import HEAD
from jax_ascend.llm.model.decoder import Model
from jax_ascend.llm.problems import summarise
from jax_ascend.nn.operands import choose_soc
from jax_ascend.nn.schemes import REFERENCE, Scheme, find_scheme


def load_model(
    model: str | os.PathLike[str],
    scheme: str | Scheme | None = None,
    *,
    soc: str | None = None,
    skip: str | Sequence[str] = (),
    progress: bool = False,
    revision: str | None = None,
) -> Model:
    """Loads a Llama, Qwen2, Qwen3, Qwen3-MoE or DeepSeek-V3 checkpoint.

    A quantised checkpoint runs as it is stored, each layer by its own label. A float one has its
    linear layers quantised by `scheme`. A scheme that the chip lacks raises `AclnnError` before
    any file is read or downloaded.

    Args:
      model: a Hub name or a folder, with safetensors weights, sharded or not.
      scheme: for a float checkpoint, a name in `SCHEMES` or a `Scheme`. The default is bf16.
      soc: the chip; by default that of `use_soc`, or ascend950.
      skip: patterns of the linear layers to leave unquantised, such as "down_proj" or "layers.0.*".
      progress: whether to show progress on stderr.
      revision: a branch, tag or commit on the Hub.
    """
    chip = choose_soc(soc)
    fitted = None if scheme is None else chip_fitting.fit_scheme(find_scheme(scheme), chip)
    checkpoint = Checkpoint(model, revision)
    config = checkpoint.config
    if checkpoint.is_quantised:
        refuse_requantising(checkpoint.name, scheme is not None or bool(skip))
        return Loader.as_stored(checkpoint, chip).load(progress)
    fitted = fitted or chip_fitting.fit_scheme(REFERENCE, chip)
    return Loader.by_scheme(checkpoint, fitted, chip, select(config, skip)).load(progress)


def soc_of(model: object, soc: str | None) -> str:
    """The chip that is given, or else that of a `Model`. A quantised one runs on no other."""
    if not isinstance(model, Model):
        return choose_soc(soc)
    chip = choose_soc(soc or model.soc)
    if model.is_quantised and chip != model.soc:
        raise UserValueError(
            f"{model} was quantised or loaded for that chip, but `soc` is {chip}. Leave `soc` out."
        )
    return chip


def checkpoint_of(model: str | os.PathLike[str] | Model, revision: str | None) -> Checkpoint:
    if not isinstance(model, Model):
        return Checkpoint(model, revision)
    if revision is not None:
        raise UserValueError("`revision` is given, but the model is already loaded. Leave it out.")
    return Checkpoint.behind(model)


def refuse_requantising(name: str, is_asked_for: bool) -> None:
    if is_asked_for:
        raise UserValueError(
            f"{name} is already quantised, and runs as it is stored. Give no scheme and "
            "nothing to skip, or use the checkpoint that it was made from."
        )


@dataclasses.dataclass(frozen=True)
class Loader:
    """A model that the chip can run, with no weight read yet."""

    checkpoint: Checkpoint
    plan: StoragePlan
    scheme: Scheme
    soc: str

    @classmethod
    def by_scheme(
        cls, checkpoint: Checkpoint, scheme: Scheme, soc: str, skipped: Skipped
    ) -> "Loader":
        """Takes a fitted scheme, and reads only config.json."""
        plan = StoragePlan.of_scheme(checkpoint.config, scheme, skipped)
        return cls(checkpoint, chip_fitting.fit_plan(plan, soc, False), scheme, soc)

    @classmethod
    def as_stored(cls, checkpoint: Checkpoint, soc: str) -> "Loader":
        labels = read_labels(checkpoint)
        head = labels.layout_of(HEAD) or layouts.FLOAT
        if labels.extras or head != layouts.FLOAT:
            feature = f"`{labels.extras[0]}`" if labels.extras else f"{HEAD} stored as {head}"
            not_implemented(
                None,
                f"{checkpoint.name} has {feature}, which",
                "Use a checkpoint that quantises only the linear layers within the decoder",
            )
        labelled = StoragePlan.of_labels(checkpoint.config, checkpoint.dtype, labels)
        chip_fitting.refuse_unreadable(labelled)
        plan = chip_fitting.fit_plan(_verified(checkpoint, labelled, labels), soc, True)
        return cls(checkpoint, plan, plan.commonest_scheme, soc)

    def load(self, progress: bool, sibling: Model | None = None) -> Model:
        """A `sibling` from the same checkpoint lends its embedding and head, if the types agree."""
        checkpoint, plan = self.checkpoint, self.plan
        if not checkpoint.is_quantised:
            plan = _verified(checkpoint, plan, read_labels(checkpoint))
        return read_model(checkpoint, plan, self.scheme, self.soc, progress, sibling)


def _verified(checkpoint: Checkpoint, plan: StoragePlan, labels: Labels) -> StoragePlan:
    inventory = Inventory(checkpoint, checkpoint.tensors, plan, labels)
    unused = list(inventory.speculative)
    for name in inventory.spare:
        if not (checkpoint.is_quantised or name.startswith(("model.", HEAD))):
            unused.append(name)  # It is another head, which the logits do not pass through.
        elif not (KV_SCALE.fullmatch(name) or NORM_COPY.fullmatch(name)):
            report_spare(name, inventory.problems)
    for problem in inventory.problems:
        others = len(problem.layers) - 1
        more = f" The same goes for {others} more." if others > 0 else ""
        raise UserValueError(f"{checkpoint.name}: {problem.reason}{more} {problem.way_out}")
    if unused:
        warnings.warn(
            f"{checkpoint.name} has tensors beyond the model that its config.json describes, and "
            f"they are left out: {summarise(unused)}.",
            stacklevel=4,
        )
    return inventory.plan
