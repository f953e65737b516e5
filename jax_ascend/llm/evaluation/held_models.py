"""Loaders that take a `Model` from memory, where others read a checkpoint."""

import dataclasses

import jax

from jax_ascend.llm.checkpoint.contents import Checkpoint
from jax_ascend.llm.checkpoint.conversion import convert_model, floats_of_model, require_floats
from jax_ascend.llm.checkpoint.loading import Loader
from jax_ascend.llm.checkpoint.storage_plan import StoragePlan
from jax_ascend.llm.model.decoder import Model


@dataclasses.dataclass(frozen=True)
class AsItIs(Loader):
    model: Model

    @classmethod
    def of(cls, model: Model, checkpoint: Checkpoint) -> "AsItIs":
        return cls(checkpoint, StoragePlan.of_model(model), model.scheme, model.soc, model)

    def load(self, progress: bool, sibling: Model | None = None) -> Model:
        return self.model


class _Converting(AsItIs):
    def load(self, progress: bool, sibling: Model | None = None) -> Model:
        model = dataclasses.replace(self.model, scheme=self.scheme, soc=self.soc)
        own, wanted = model.embedding.dtype, self.plan.dtype
        if own != wanted:
            rest = dataclasses.replace(model, projections={})
            model = jax.tree.map(lambda a: a.astype(wanted) if a.dtype == own else a, rest)
        return convert_model(model, self.plan, floats_of_model(self.model), {}, progress)


def converting(floats: Model | None, loader: Loader) -> Loader:
    """One that follows the loader's plan, but starts from a float model if there is one."""
    if floats is None:
        return loader
    require_floats(floats)
    return _Converting(loader.checkpoint, loader.plan, loader.scheme, loader.soc, floats)
