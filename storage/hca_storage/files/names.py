"""Parts and forms of file names."""

import posixpath
import re
import unicodedata


def split_extension(name: str) -> tuple[str, str]:
    stem, extension = posixpath.splitext(name)
    return stem, extension.lower()


def safe_name(path: str) -> str:
    """A path from a container or a list as one that stays below its folder, and is not hidden.

    >>> safe_name("/../up/./.hca-outputs/a.jpg")
    '__/up/_hca-outputs/a.jpg'
    """
    parts = (part for part in re.split(r"[/\\]", path.replace("\0", "_")) if part not in ("", "."))
    return "/".join(re.sub(r"^\.+", lambda dots: "_" * len(dots[0]), part) for part in parts) or "_"


def fold(name: str) -> str:
    """The form in which file systems that ignore case and accents' encoding compare names."""
    return unicodedata.normalize("NFC", name).casefold()
