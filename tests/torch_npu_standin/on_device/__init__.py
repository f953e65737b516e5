"""Run by `test_standin_install.py`, in one process with `--ascend-soc`."""
