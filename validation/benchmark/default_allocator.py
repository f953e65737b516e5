"""The headline jobs as most programs run them."""

import dataclasses

from validation.benchmark import headline
from validation.benchmark.section import Section

SECTION = Section(
    "With the default allocator",
    """\
Milliseconds. Most programs leave glibc's allocator as it is, and under it large buffers may
page-fault.""",
    lambda settings: headline.measure(dataclasses.replace(settings, quick=True)),
    position=20,
    keeps_pages=False,
)
