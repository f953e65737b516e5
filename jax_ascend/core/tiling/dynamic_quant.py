"""The host tiling of DynamicQuant on ascend950 and on A2 and A3, per token and per tensor.

Fields keep the vendor's names, in snake case, so that they can be read beside a device's log.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from jax_ascend.core.checks import not_implemented
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.tiling.rows import RowSplit, ceil_div

_BASE_WORKSPACE = 16 * 2**20
_RESERVED_UB = 1024
_MAX_ROWS_PER_LOAD = 255

FULL_LOAD, LARGE_SHAPE, MULTICORE, EMPTY = "full load", "large shape", "multicore", "empty"

# The mode in an ascend950 key, by (per tensor, grouped), for a full load. Large shape adds 1.
_FULL_LOAD_MODE = {(False, False): 0, (False, True): 2, (True, False): 4, (True, True): 10}
_EMPTY_MODE, _MULTICORE_MODE = 6, 12
_WITH_KNOWN_CORE_VALUES = (Arch.ASCEND950,)


def _up(value: int, step: int) -> int:
    return ceil_div(value, step) * step


def _down(value: int, step: int) -> int:
    return value // step * step


def _camel_case(record: Any, skip: Sequence[str] = ()) -> dict[str, int]:
    def rename(name: str) -> str:
        first, *rest = name.split("_")
        return first + "".join("GM" if word == "gm" else word.title() for word in rest)

    fields = [field.name for field in dataclasses.fields(record) if field.name not in skip]
    return {rename(name): int(getattr(record, name)) for name in fields}


@dataclasses.dataclass(frozen=True)
class CoreValues:
    """What one ascend950 core derives from the tiling. Lengths count elements."""

    base_row: int
    multi_row_num: int
    loop_cnt: int
    remain_row: int
    right_padding: int
    is_pad: bool
    out_align_len: int
    size_float_len: int
    len_head: int
    len_tail: int
    out_len_head: int  # Bytes, as is the next.
    out_len_tail: int
    size_half_len: int = 0  # This one and the rest are for a full load only.
    len_multi_row: int = 0
    len_gm_multi_row: int = 0
    out_len: int = 0

    def vendor_fields(self) -> dict[str, int]:
        return _camel_case(self)


@dataclasses.dataclass(frozen=True)
class DynamicQuantTiling:
    """The tiling data of one call.

    The multicore template cuts rows into slices. There `split` has an entry per row, which stands
    for `head_core_num` cores, and the `row_per_*` fields are the lengths of long and short slices.
    """

    template: str
    split: RowSplit
    arch: Arch
    packs_int4: bool
    row_len: int
    has_smooth: bool
    tiling_key: int
    core_num: int
    head_core_num: int
    row_per_head_core: int
    row_per_tail_core: int
    multi_row_num_head_core: int
    multi_row_num_tail_core: int
    workspace: int = _BASE_WORKSPACE
    inner_loop_ele: int = 0
    inner_loop_times: int = 0
    inner_loop_tail: int = 0
    group_num: int = 0
    align_group_num: int = 0
    dst_type_max: float = 0.0

    def vendor_fields(self) -> dict[str, float]:
        fields = _camel_case(self, skip=("template", "split", "arch", "packs_int4", "dst_type_max"))
        return {**fields, "dstTypeMax": self.dst_type_max, "blockDim": self.core_num}

    def core_of(self, row: int) -> int:
        """The core that owns `row`, or the first of those that share it."""
        return self.split.core_of(row) * (self.core_num // self.split.cores)

    def core(self, index: int) -> CoreValues:
        """The values that core `index` derives."""
        if self.arch not in _WITH_KNOWN_CORE_VALUES or self.template == MULTICORE:
            not_implemented(
                None,
                "`core` for this tiling",
                "Per-core values are known only for ascend950's full-load and large-shape kernels",
            )
        rows, width = self.split.rows_of(index), self.row_len
        is_head = index < self.head_core_num
        per_load = self.multi_row_num_head_core if is_head else self.multi_row_num_tail_core
        lengths = (self.row_per_head_core * width, self.row_per_tail_core * width)
        large = self.template == LARGE_SHAPE
        padding = -(self.inner_loop_tail if large else width) % 16
        out_align_len = self.inner_loop_ele if large else _up(width, 64 if self.packs_int4 else 32)
        values = CoreValues(
            base_row=rows.start,
            multi_row_num=per_load,
            loop_cnt=len(rows) // per_load,
            remain_row=len(rows) % per_load,
            right_padding=padding,
            is_pad=padding > 0 and not large,
            out_align_len=out_align_len,
            size_float_len=_up(len(rows) if large else per_load, 8),
            len_head=lengths[0],
            len_tail=lengths[1],
            out_len_head=lengths[0] >> self.packs_int4,
            out_len_tail=lengths[1] >> self.packs_int4,
        )
        if large:
            return values
        return dataclasses.replace(
            values,
            size_half_len=width + padding,
            len_multi_row=per_load * (width + padding),
            len_gm_multi_row=per_load * width,
            out_len=per_load * out_align_len,
        )

    def __str__(self) -> str:
        if self.template == MULTICORE:
            work = f"each row over {self.head_core_num} cores"
        else:
            work = f"{self.split}, up to {self.multi_row_num_head_core} per load"
        return f"key {self.tiling_key} ({self.template}): {work}"


@dataclasses.dataclass(frozen=True)
class _Job:
    soc: Soc
    rows: int
    width: int
    dst_type: str
    smooth: int
    groups: int  # Those that take effect.
    dtype: str
    symmetric: bool
    quant_mode: str
    has_group_index: bool
    dst_type_max: float

    @property
    def is_empty(self) -> bool:
        """Only graph mode tiles such a call: aclnn returns before."""
        return self.rows * self.width == 0

    @property
    def usable_ub(self) -> int:
        return self.soc.ub_bytes - _RESERVED_UB

    def tiling(
        self, template: str, key: int, split: RowSplit, per_load: int, **overrides: int
    ) -> DynamicQuantTiling:
        per_load = min(per_load, _MAX_ROWS_PER_LOAD)
        fields = {
            "core_num": split.cores,
            "head_core_num": split.head_cores,
            "row_per_head_core": split.head_rows,
            "row_per_tail_core": split.tail_rows,
            "multi_row_num_head_core": min(per_load, split.head_rows),
            "multi_row_num_tail_core": min(per_load, split.tail_rows),
            "group_num": self.groups,
        }
        return DynamicQuantTiling(
            template,
            split,
            self.soc.arch,
            self.dst_type == "int4",
            self.width,
            bool(self.smooth),
            key,
            **fields | overrides,
        )


def _inner_loop(length: int, chunk: int) -> dict[str, int]:
    times, tail = divmod(length, chunk)
    return {"inner_loop_ele": chunk, "inner_loop_times": times, "inner_loop_tail": tail}


def tile_dynamic_quant(
    soc: Soc,
    shape: Sequence[int],
    *,
    dtype: str,
    dst_type: str = "int8",
    has_smooth: bool = False,
    groups: int = 0,
    symmetric: bool = True,
    quant_mode: str = "pertoken",
    empty_group_index: bool = False,
    dst_type_max: float = 0.0,
) -> DynamicQuantTiling | None:
    """Tiles a valid call. `groups` is the length of `group_index`, 0 without one.

    Returns `None` where the tiling is not modelled: per channel, and on ascend310p and ascend910.
    """
    if soc.arch not in _TILERS:
        return None
    job = _Job(
        soc,
        rows=math.prod(shape[:-1]),
        width=shape[-1],
        dst_type=dst_type,
        smooth=has_smooth,
        groups=groups * has_smooth,
        dtype=dtype,
        symmetric=symmetric,
        quant_mode=quant_mode,
        has_group_index=groups > 0 or empty_group_index,
        dst_type_max=dst_type_max,
    )
    return _TILERS[soc.arch](job)


def _tile_950(job: _Job) -> DynamicQuantTiling | None:
    if job.is_empty:
        idle = RowSplit(cores=1, head_cores=0, head_rows=0, tail_rows=0)
        return job.tiling(EMPTY, 2 * _EMPTY_MODE, idle, 0)
    if job.quant_mode == "perchannel":
        return None
    tiling = _choose_950_template(job)
    scratch = (4 if job.symmetric else 8) * tiling.core_num
    return dataclasses.replace(
        tiling, workspace=_BASE_WORKSPACE + scratch, dst_type_max=job.dst_type_max
    )


def _tile_a2(job: _Job) -> DynamicQuantTiling | None:
    if job.is_empty:
        return None
    special = job.symmetric and not job.has_group_index and _tile_a2_special(job)
    return special or _tile_a2_general(job)


_TILERS = {Arch.A2: _tile_a2, Arch.ASCEND950: _tile_950}


def _choose_950_template(job: _Job) -> DynamicQuantTiling:
    def key(mode: int, double_buffer: bool = True) -> int:
        return double_buffer + 2 * mode + 32 * job.smooth + 64 * job.symmetric

    cores, usable, per_tensor = job.soc.vector_cores, job.usable_ub, job.quant_mode == "pertensor"
    split = RowSplit.balanced(job.rows, cores)
    mode = _FULL_LOAD_MODE[per_tensor, job.groups > 0]
    row_bytes = _up(job.width, 16) * (11 + 2 * job.smooth)
    if row_bytes <= usable:
        buffers = 2 if 2 * row_bytes <= usable else 1
        return job.tiling(
            FULL_LOAD, key(mode, buffers == 2), split, usable // (buffers * row_bytes)
        )
    chunk = _down((usable - _RESERVED_UB) // (8 + 4 * job.smooth), 128)
    if row_bytes < 4 * usable or per_tensor or job.groups or job.rows > cores // 2:
        return job.tiling(LARGE_SHAPE, key(mode + 1), split, 1, **_inner_loop(job.width, chunk))

    slices = cores // job.rows
    step = 2 if job.dst_type == "int4" else 1
    short = _down(job.width // slices, step)
    left_over = job.width - slices * short
    long = short + step if left_over else short
    return job.tiling(
        MULTICORE,
        key(_MULTICORE_MODE),
        split,
        1,
        core_num=slices * job.rows,
        head_core_num=slices,
        row_per_head_core=long,
        row_per_tail_core=short,
        multi_row_num_head_core=left_over // step if left_over else slices,
        multi_row_num_tail_core=1,
        **_inner_loop(long, chunk),
    )


def _tile_a2_special(job: _Job) -> DynamicQuantTiling | None:
    """The two kernels for plain symmetric calls, if one of them fits."""
    cores, rows, width = job.soc.vector_cores, job.rows, job.width
    capacity = min(16320, _down((job.usable_ub - 3392) // (11 + 4 * job.smooth), 64))
    if job.dst_type == "int8" and width in (4096, 5120, 10240) and 4 <= rows <= 384:
        per_load = min(16384 // width, rows)
        key, split, overrides = 100, RowSplit.greedy(rows, cores, per_load), {}
    elif width % 8 == 0 and 128 <= width <= capacity:
        per_load = min(capacity // width, rows)
        key, split = 10, RowSplit.balanced(rows, min(cores, rows // per_load))
        overrides = {"row_per_head_core": split.tail_rows + 1, "row_per_tail_core": 0}
    else:
        return None
    loads = {"multi_row_num_head_core": per_load, "multi_row_num_tail_core": per_load}
    return job.tiling(FULL_LOAD, key, split, per_load, **loads, **overrides)


def _tile_a2_general(job: _Job) -> DynamicQuantTiling:
    split = RowSplit.balanced(job.rows, min(job.soc.vector_cores, job.rows))
    usable, aligned, group_slots = job.usable_ub, _up(job.width, 16), _up(job.groups, 8)
    row_bytes = aligned * (11 + 6 * job.smooth) + 4 * group_slots
    if row_bytes > usable:
        loop = _inner_loop(job.width, _down(usable // 19, 128))
        key = 8 if job.groups else 6
        return job.tiling(LARGE_SHAPE, key, split, 1, align_group_num=group_slots, **loop)
    if job.groups:
        return job.tiling(FULL_LOAD, 7, split, usable // row_bytes, align_group_num=group_slots)
    is_float16 = int(job.dtype == "float16")
    if aligned * (13 + 6 * job.smooth) < usable:
        return job.tiling(FULL_LOAD, 2 + is_float16, split, usable // row_bytes)
    return job.tiling(FULL_LOAD, is_float16, split, 1)
