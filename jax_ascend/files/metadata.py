"""Our entry in a safetensors header, which says what a tensor's storage cannot."""

import json
from collections.abc import Mapping
from typing import Any

from jax_ascend.core.dtypes import resolve_dtype, shape_in_elements
from jax_ascend.core.errors import UserValueError
from jax_ascend.core.tensor import Tensor
from jax_ascend.files.limits import checked_shape
from jax_ascend.files.notation import TensorType, known_format

KEY = "jax_ascend"
VERSION = 1


def type_of(tensor: Tensor) -> TensorType:
    dtype = str(tensor.dtype)
    return TensorType(dtype, shape_in_elements(tensor.shape, dtype), tensor.format)


def encode(types: Mapping[str, TensorType]) -> dict[str, str]:
    records = {
        name: {"dtype": type.dtype, "format": type.format, "shape": type.shape}
        for name, type in types.items()
    }
    return {KEY: json.dumps({"version": VERSION, "tensors": records}, sort_keys=True)}


def decode(metadata: Mapping[str, str]) -> dict[str, TensorType]:
    if KEY not in metadata:
        return {}
    try:
        document = json.loads(metadata[KEY])
        version = document["version"]
        if version == VERSION:
            return {name: _type(record) for name, record in document["tensors"].items()}
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise UserValueError(f"its `{KEY}` metadata is damaged ({error!r:.120}).") from None
    raise UserValueError(
        f"its `{KEY}` metadata has format version {version!r:.20}, but this release reads only "
        f"version {VERSION}. Upgrade jax_ascend."
    )


def _type(record: dict[str, Any]) -> TensorType:
    dtype = resolve_dtype(record["dtype"]).name
    return TensorType(dtype, checked_shape(record["shape"]), known_format(record["format"]))
