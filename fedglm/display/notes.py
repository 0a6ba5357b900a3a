"""What an error gains on the analyst's own machine. Tracebacks and the CLI both show notes."""

from collections.abc import Iterator
from contextlib import contextmanager

from fedglm.common.errors import FedglmError
from fedglm.display.text import caret, printable_lines


@contextmanager
def pointing_into(formula: str) -> Iterator[None]:
    """Adds the formula, with a caret, to any error that has a place in it."""
    try:
        yield
    except FedglmError as error:
        if 0 < error.position <= len(formula) + 1:
            error.add_note(caret(formula, error.position))
        raise


@contextmanager
def showing_private() -> Iterator[None]:
    """For work on the caller's own tables, whose cells may be quoted."""
    try:
        yield
    except FedglmError as error:
        if error.private:
            error.add_note(printable_lines(error.private))
        raise
