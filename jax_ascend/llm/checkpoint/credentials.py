"""Keeps the user name and password in an address, such as `HF_ENDPOINT`, out of sight."""

import contextlib
import logging
import re
import threading
from collections.abc import Iterator
from typing import Any

_IN_ADDRESS = re.compile(r"(?<=://)\S*@")
_MASK = "***@"
_CHANGING_LOGS = threading.RLock()


def credentials_in(address: str) -> str:
    """All that stands between the scheme and the host, however it is spelt, or nothing."""
    before_host, separator, _ = address.split("://", 1)[-1].rpartition("@")
    return before_host + separator


def masked(text: str, credentials: str = "") -> str:
    """`text` without those credentials, and without those of any other address."""
    return _IN_ADDRESS.sub(_MASK, text.replace(credentials, _MASK) if credentials else text)


@contextlib.contextmanager
def masking_logs(credentials: str) -> Iterator[None]:
    """HTTP clients log whole addresses, each under loggers of its own."""
    if not credentials:
        yield
        return
    with _CHANGING_LOGS:
        make_record = logging.getLogRecordFactory()

        def make_masked_record(*arguments: Any, **options: Any) -> logging.LogRecord:
            record = make_record(*arguments, **options)
            record.msg, record.args = masked(record.getMessage(), credentials), ()
            record.exc_info = None  # A traceback would quote the address too.
            return record

        logging.setLogRecordFactory(make_masked_record)
        try:
            yield
        finally:
            logging.setLogRecordFactory(make_record)
