"""Keeping what people write out of the log."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

logger = logging.getLogger(__package__)


def log_failure(error: Exception) -> None:
    """The kind and the place of an error. Its message, and its causes', may quote a text."""
    frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    logger.error(f"a request failed with {type(error).__name__}, at\n{frames}")


@contextmanager
def without_text() -> Iterator[None]:
    """Reduce each record but the service's own to where it was made, whichever handler gets it.

    The decoder's warnings are left out whole: they are about one request, whose answer says why.
    """
    make_record = logging.getLogRecordFactory()

    def make_bare_record(*args: Any, **named: Any) -> logging.LogRecord:
        record = make_record(*args, **named)
        if record.name != logger.name:
            place = f"{record.filename}, line {record.lineno}"
            record.msg = f"{record.levelname} from {record.name} ({place}); its text is withheld"
            record.args, record.exc_info, record.stack_info = (), None, None
        return record

    library = logging.getLogger("fairseq_mmi_nat")
    level = library.level
    logger.setLevel(logging.INFO)
    library.setLevel(logging.ERROR)
    logging.setLogRecordFactory(make_bare_record)
    logging.captureWarnings(True)
    try:
        yield
    finally:
        logging.captureWarnings(False)
        logging.setLogRecordFactory(make_record)
        library.setLevel(level)
