from pathlib import Path

import pytest
from support import finish, start_python


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
@pytest.mark.parametrize(
    ("format", "scheme"), [("int4", "w8a8"), ("mxfp4", "mxfp4"), ("int8", "bf16")]
)
def test_sharding_changes_no_byte_and_keeps_the_rows_apart(kind, format, scheme):
    script = Path(__file__).with_name("sharded_layers.py")
    finish(start_python(script, kind, format, scheme, JAX_NUM_CPU_DEVICES="4"))
