"""Tensor files: one reader for every format, and a safetensors writer."""

from jax_ascend.files.atomic import atomic_write
from jax_ascend.files.safetensors_file import save
from jax_ascend.files.sources import load, load_all, names

__all__ = ["atomic_write", "load", "load_all", "names", "save"]
