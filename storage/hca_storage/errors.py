"""What can be wrong with inputs and the store."""

MAX_FILE_BYTES = 256 << 20  # of a container's member or a download, whose size we cannot trust
TOO_LARGE = f"past the limit of {MAX_FILE_BYTES >> 20} MiB"


class InputError(ValueError):
    """A path, folder or store that the user named cannot be used. Nothing has been done."""


class BadFileError(ValueError):
    """A file's content cannot be decoded, and never will be."""


class DamagedPackError(Exception):
    """A pack has vanished or fails its checksum. The next run computes its results again."""
