"""The ways in which a run ends early."""

import errno
import traceback

from hca_core.settings import SettingsError
from hca_core.weights import WeightsError
from hca_storage.errors import DamagedPackError, InputError
from hca_storage.files.redaction import describe_error, redact

# Waiting does not mend these, so the same command would only fail again.
LASTING_FAULTS = errno.EACCES, errno.EPERM, errno.EROFS, errno.ENAMETOOLONG, errno.ENOTDIR


class SetupError(Exception):
    """A worker, device, server or method cannot do this job."""


class StageError(SetupError):
    """A stage raises on every image. The message ends with its traceback."""


class BrokenOffError(Exception):
    """The run cannot go on, as on a full disk or a lost cluster. The same call resumes it."""


class BatchError(BrokenOffError):
    """A batch failed as a whole for a cause that may pass, as when the store cannot be reached."""


class CrashError(Exception):
    """A fault in our code or a plug-in's. The message ends with its traceback."""


class WorkerDiedError(Exception):
    """A batch's process ended without an answer."""


class StrandedError(Exception):
    """A batch was taken back, because no worker could start it."""


USAGE_ERRORS = (InputError, SettingsError, SetupError, WeightsError)
OUR_ERRORS = (*USAGE_ERRORS, BrokenOffError, CrashError, DamagedPackError)


def classified(error: BaseException) -> Exception:
    """Any error as one of ours, which is sure to unpickle and shows no credentials."""
    if isinstance(error, OUR_ERRORS):
        return type(error)(redact(str(error)))
    is_lasting = isinstance(error, OSError) and error.errno in LASTING_FAULTS
    if is_lasting or isinstance(error, PermissionError | ImportError):
        return SetupError(describe_error(error))
    if isinstance(error, OSError | MemoryError):
        return BatchError(describe_error(error))
    return CrashError(f"unexpected {describe_error(error)}\n{traceback_of(error)}")


def traceback_of(error: BaseException) -> str:
    return redact("".join(traceback.format_exception(error, chain=False)).rstrip())
