"""The float model that `quantize` starts from, whether it is named or already loaded."""

import dataclasses
import os
import warnings

from jax_ascend.core.errors import UserValueError
from jax_ascend.core.soc import resolve_soc
from jax_ascend.llm.checkpoint import conversion
from jax_ascend.llm.checkpoint.loading import Loader, checkpoint_of, soc_of
from jax_ascend.llm.checkpoint.storage_plan import StoragePlan
from jax_ascend.llm.deployment.dtype_rules import read_dtype
from jax_ascend.llm.model.config import Config
from jax_ascend.llm.model.decoder import Model
from jax_ascend.llm.quantising.mixing import Mix
from jax_ascend.llm.quantising.serving import start_problems
from jax_ascend.nn.schemes import REFERENCE, Scheme


class FloatSource:
    def __init__(
        self,
        model: str | os.PathLike[str] | Model,
        revision: str | None,
        soc: str | None,
        dtype: str | None,
    ) -> None:
        self.soc, self._dtype, self._held = soc_of(model, soc), read_dtype(dtype), None
        self.checkpoint = checkpoint_of(model, revision)
        if isinstance(model, Model):
            conversion.require_floats(model)
            own, self._held = model.embedding.dtype.name, dataclasses.replace(model, soc=self.soc)
            if self._dtype not in (None, own):
                raise UserValueError(f"`dtype` is {dtype}, but the Model is {own}. Leave it out.")
            self._dtype = own
        elif self.checkpoint.is_quantised:
            raise UserValueError(
                f"{self.checkpoint.name} is already quantised. Name the checkpoint that it was "
                "made from."
            )

    def dtype_for(self, mix: Mix, config: Config, is_served: bool) -> str:
        """The one asked for, or else the checkpoint's unless that stands in a server's way."""
        if self._dtype:
            return self._dtype
        own, available = self.checkpoint.dtype, resolve_soc(self.soc).half_floats

        def starts_in(dtype: str) -> bool:
            return not start_problems(mix.plan(config, dtype, self.soc), self.soc)

        # Only bfloat16 is tried unasked, since a model that was trained in it may overflow float16.
        may_widen = is_served and own == "float16" and "bfloat16" in available
        if own not in available:
            other, reason = "float16", f"{self.soc} lacks {own}"
        elif may_widen and not starts_in(own) and starts_in("bfloat16"):
            other, reason = "bfloat16", f"A server would not start this scheme in {own}"
        else:
            return own
        warnings.warn(f"{reason}, so the model is rounded to {other}.", stacklevel=3)
        return other

    def load(self, dtype: str, progress: bool) -> Model:
        if self._held:
            return self._held
        scheme = REFERENCE if dtype == REFERENCE.dtype else Scheme("f16", dtype=dtype)
        plan = StoragePlan.of_floats(self.checkpoint.config, dtype)
        model = Loader(self.checkpoint, plan, scheme, self.soc).load(progress)
        conversion.require_floats(model)
        return model

    def lightened(self, model: Model) -> tuple[Model, conversion.Floats]:
        """Reading each layer again lets the float weights go before the new ones take memory."""
        if self._held:
            return model, conversion.floats_of_model(model)
        floats = conversion.floats_of_checkpoint(self.checkpoint, model.embedding.dtype.name)
        return dataclasses.replace(model, projections={}), floats
