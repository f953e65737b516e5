"""Which rows belong to which expert."""

from collections.abc import Iterator

import numpy as np

from validation.oracle.dtypes import Array

ENDS, SIZES, PAIRS = range(3)


def row_groups(
    group_list: Array, list_type: int, row_count: int, expert_count: int
) -> Iterator[tuple[int, slice]]:
    """The expert and the rows of each group that is not empty.

    A group that would end before it starts is empty, one that would pass the last row is cut off
    there, and an expert's number is clamped.
    """
    start = 0
    for position, entry in enumerate(group_list.tolist()):
        expert, number = entry if list_type == PAIRS else (position, entry)
        end = min(number if list_type == ENDS else start + number, row_count)
        if end > start:
            yield min(max(expert, 0), expert_count - 1), slice(start, end)
            start = end


def group_of_each_row(counts: Array | None, row_count: int) -> Array:
    """-1 marks the rows past the last group. Without `counts`, all rows are in group 0."""
    if counts is None:
        return np.zeros(row_count, int)
    groups = np.full(row_count, -1)
    for group, rows in row_groups(counts, SIZES, row_count, len(counts)):
        groups[rows] = group
    return groups
