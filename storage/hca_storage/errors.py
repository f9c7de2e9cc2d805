"""What can be wrong with inputs and the store."""


class InputError(ValueError):
    """A path, folder or store that the user named cannot be used. Nothing has been done."""


class BadFileError(ValueError):
    """A file's content cannot be decoded, and never will be."""


class DamagedPackError(Exception):
    """A pack has vanished or fails its checksum. The next run computes its results again."""
