import itertools
import json
import socket
import subprocess
from pathlib import Path

import pytest
from catalogued import SMALL, case
from support import finish, start_python

from validation.catalogue import entries
from validation.catalogue.entry import Rows

HERE = Path(__file__).parent
# A way to shard, a number of rows and a number of devices.
AUTO, EXPLICIT, MANUAL = ("auto", 148, 4), ("explicit", 148, 4), ("shard_map", 12, 4)
UNEVEN = ("auto", 192, 3)  # 64 cores take 3 rows each, so their blocks do not divide among 3.


def sharded_samples():
    """By default, an operator's main sample meets `shard_map` and one kind of mesh axis."""
    turns = dict(zip(entries(), itertools.cycle([AUTO, EXPLICIT])))
    for name, call in SMALL.items():
        # Inside `shard_map` an operator sees one shard, and cannot know of the other rows.
        ways = [AUTO, EXPLICIT, UNEVEN, *[MANUAL] * (call.sample.rows == Rows.INDEPENDENT)]
        for way in ways:
            is_quick = name in turns and way in (MANUAL, turns[name])
            yield case(name, way, id="-".join(map(str, [name, *way])), slow=not is_quick)


@pytest.fixture(scope="module")
def on_four_devices():
    """Runs a function of on_four_devices.py, in one process for all the tests."""
    streams = {"stdin": subprocess.PIPE, "stderr": None}
    with start_python(
        HERE / "on_four_devices.py", streams=streams, JAX_NUM_CPU_DEVICES="4"
    ) as child:

        def run(*check):
            print(json.dumps(check), file=child.stdin, flush=True)
            if failure := json.loads(child.stdout.readline() or '"The process has ended."'):
                pytest.fail(failure, pytrace=False)

        yield run


@pytest.mark.parametrize(("name", "way"), list(sharded_samples()))
def test_sharded_rows_stay_where_they_are(on_four_devices, name, way):
    on_four_devices("check_sample", name, *way)


@pytest.mark.parametrize(
    "way", [case(AUTO, id="auto", slow=True), EXPLICIT, case(UNEVEN, id="uneven", slow=True)]
)
def test_sharding_other_axes_changes_no_byte(on_four_devices, way):
    on_four_devices("check_other_axes", *way)


def test_two_processes_quantise_one_array():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    processes = [start_python(HERE / "on_two_processes.py", port, index) for index in (0, 1)]
    try:
        for process in processes:
            finish(process)
    finally:
        for process in processes:
            process.kill()
