import socket
from pathlib import Path

import pytest
from support import finish, start_python

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    "arguments",
    [
        ("auto", 148, 4),
        ("explicit", 148, 4),
        ("shard_map", 12, 4),
        # 64 cores take 3 rows each, so their blocks do not divide among 3 devices.
        ("auto", 192, 3, "dynamic_quant", "dynamic_mx_quant"),
    ],
    ids=lambda arguments: "-".join(map(str, arguments[:3])),
)
def test_sharded_rows_stay_where_they_are(arguments):
    process = start_python(HERE / "on_four_devices.py", *arguments, JAX_NUM_CPU_DEVICES="4")
    assert "dynamic_mx_quant" in finish(process)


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
