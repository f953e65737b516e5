"""What a device with some faults of arithmetic would have written."""

import dataclasses
import functools

import numpy as np

from jax_ascend.comparison import elements
from jax_ascend.comparison.casts import USUAL_CAST, Cast
from jax_ascend.comparison.rerun import Rerun, Words
from jax_ascend.comparison.unrounded import UNROUNDED, Values

_CHUNK = 2**16  # A wrong guess fails early, so it need not convert a whole tensor.


@dataclasses.dataclass(frozen=True, eq=False)
class Hypothesis:
    """A call whose last conversion is `cast`."""

    call: Rerun
    cast: Cast = USUAL_CAST

    def gives(self, dumps: Words) -> bool:
        return all(self._gives(name, words) for name, words in dumps.items())

    def codes(self, name: str) -> np.ndarray:
        expected = self.call.results[name]
        if (values := self._unrounded.get(name)) is not None:
            return self.cast.codes(values, expected.dtype)
        return elements.codes_of(expected.words, expected.dtype)

    def _gives(self, name: str, words: np.ndarray) -> bool:
        expected = self.call.results[name]
        dtype = expected.dtype
        if self.call.op == "anti_mx_quant" and not self.cast.saturates:
            wide = self.call.changed(dst_type="float32").results[name].words
            return elements.same_elements(wide.astype(words.dtype), words, dtype)
        if name not in self._unrounded:
            return elements.same_elements(expected.words, words, dtype)
        values, dumped = self._unrounded[name].reshape(-1), elements.codes_of(words, dtype).ravel()
        chunks = (slice(start, start + _CHUNK) for start in range(0, values.size, _CHUNK))
        return not any(
            elements.differing(self.cast.codes(values[chunk], dtype), dumped[chunk], dtype).any()
            for chunk in chunks
        )

    @functools.cached_property
    def _unrounded(self) -> Values:
        is_recast = self.cast != USUAL_CAST and self.call.op in UNROUNDED
        return self.call.remembered(UNROUNDED[self.call.op]) if is_recast else {}
