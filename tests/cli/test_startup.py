import os

import pytest
from support import ROOT, start_python

SCRIPT = "import sys\nfrom jax_ascend.cli import main\nsys.exit(main())\n"
INTERRUPTER = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits none.
def interrupt(event, args):
    if event == "import" and args[0] == {module!r}:
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            print("raised")
            raise
sys.addaudithook(interrupt)
"""


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    """Runs Python, with Ctrl-C at the import of a module. Gives the output and the status."""
    monkeypatch.chdir(tmp_path)
    for name in ("jax-ascend", "jax-ascend.py"):
        (tmp_path / name).write_text(SCRIPT)

    def run(module, *arguments):
        (tmp_path / "sitecustomize.py").write_text(INTERRUPTER.format(module=module))
        process = start_python(*arguments, PYTHONPATH=os.pathsep.join(map(str, [tmp_path, ROOT])))
        return process.communicate()[0], process.returncode

    return run


@pytest.mark.parametrize("command", [["jax-ascend"], ["-m", "jax_ascend"]])
def test_an_interrupt_while_importing_is_quiet(interrupted, command):
    assert interrupted("jax", *command, "run", "--help") == ("", 130)


def test_a_command_that_has_started_can_clean_up(interrupted):
    result = interrupted("jax_ascend.cli.options", "-m", "jax_ascend", "run", "--help")
    assert result == ("raised\n", 130)


def test_another_program_keeps_its_interrupts(interrupted):
    assert "KeyboardInterrupt" in interrupted("jax", "jax-ascend.py")[0]
