"""The benchmark's records and page. Nothing is timed."""

import jax
import pytest

from validation.benchmark import page, record
from validation.benchmark.record import FAR_WORSE, Record
from validation.benchmark.section import Settings


def rows(ratio, job="MXFP8"):
    return [{"job": job, "floor": 1.0, "× floor": ratio}]


def recorded(ratio):
    return Record("a processor", "A setting.", {"headline": rows(ratio)})


def complaints(measured, records):
    return record.regressions("headline", measured, ["× floor"], records)


@pytest.mark.parametrize(
    "records",
    [
        {jax.__version__: recorded(2.0), "0.1": recorded(9.0)},
        {"0.1": recorded(1.0), "0.2": recorded(2.0)},
    ],
    ids=["its own record", "the worst of the others"],
)
def test_a_ratio_fails_only_when_far_worse(records):
    assert complaints(rows(2 * FAR_WORSE - 0.01), records) == []
    (line,) = complaints(rows(2 * FAR_WORSE + 0.01), records)
    assert line.startswith("headline: MXFP8: `× floor` is")
    assert line.endswith("but 2.00 is recorded.")


def test_a_row_without_a_record_fails():
    (line,) = complaints(rows(1.0, "another job"), {"0.1": recorded(2.0)})
    assert "--only headline --record" in line


def test_recording_one_section_keeps_the_others(tmp_path):
    settings = Settings((2, 4), rounds=1, quick=False)
    record.save({"headline": rows(1.0), "zeros": rows(2.0)}, settings, tmp_path)
    record.save({"headline": rows(3.0)}, settings, tmp_path)
    tables = record.load(tmp_path)[jax.__version__].tables
    assert tables == {"headline": rows(3.0), "zeros": rows(2.0)}


def test_the_page_has_a_row_for_each_version():
    empty = "<!-- setting -->\n<!-- end -->\n<!-- headline -->\n<!-- end -->\n"
    text = page.filled(empty, {"0.1": recorded(2.0), "0.2": recorded(3.0)})
    assert "|MXFP8|0.1|1.00|2.00|\n|MXFP8|0.2|1.00|3.00|" in text.replace(" ", "")
