def pytest_ignore_collect(collection_path, config):
    """torch cannot drop a device, so the tests that need one run only in a process of their own."""
    if collection_path.name == "on_device" and not config.getoption("ascend_soc", None):
        return True
    return None


collect_ignore = ["launching/two_ranks.py"]  # A script for a launch, which alone has torch_npu.
