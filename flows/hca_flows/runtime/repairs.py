"""The one way in which a run recovers from damage in the store."""

from typing import Any, NoReturn

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from hca_flows.errors import BrokenOffError
from hca_storage.errors import DamagedPackError

MOST_ROUNDS = 1000  # a round may find no more than one damaged pack


def until_undamaged() -> Retrying:
    """Attempts at a block. The pack that ends one has been invalidated, so the next remakes it."""
    return Retrying(
        retry=retry_if_exception_type(DamagedPackError),
        stop=stop_after_attempt(MOST_ROUNDS),
        retry_error_callback=_give_up,
    )


def _give_up(attempts: Any) -> NoReturn:
    raise BrokenOffError(f"the store keeps losing data: {attempts.outcome.exception()}")
