"""The ways in which a run ends early."""

from hca_core.settings import SettingsError
from hca_core.weights import WeightsError
from hca_storage.errors import DamagedPackError, InputError
from hca_storage.redaction import describe_error, redact


class SetupError(Exception):
    """A worker, device or server cannot do this job."""


class BrokenOffError(Exception):
    """The run cannot go on, as on a full disk or a lost cluster. The same call resumes it."""


class BatchError(Exception):
    """A batch failed as a whole, as when the store cannot be written."""


class WorkerDiedError(Exception):
    """A batch's process ended without an answer."""


USAGE_ERRORS = (InputError, SettingsError, SetupError, WeightsError)


def portable(error: Exception) -> Exception:
    """An error that is sure to unpickle in the client, and shows no credentials on its way."""
    if isinstance(error, (*USAGE_ERRORS, DamagedPackError)):
        return type(error)(redact(str(error)))
    return BatchError(describe_error(error))
