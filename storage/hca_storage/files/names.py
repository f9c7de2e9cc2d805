"""Parts and forms of file names."""

import posixpath
import unicodedata


def split_extension(name: str) -> tuple[str, str]:
    stem, extension = posixpath.splitext(name)
    return stem, extension.lower()


def fold(name: str) -> str:
    """The form in which file systems that ignore case and accents' encoding compare names."""
    return unicodedata.normalize("NFC", name).casefold()
