"""Where a file is: on this machine, at a URL, or inside a container."""

import os
from pathlib import Path
from typing import NamedTuple

Location = str | os.PathLike[str]
UNASKED = "?"  # as a version: it takes a request, which has not been made


class Place(NamedTuple):
    """Where a file's bytes are, if its name does not say."""

    container: str
    """The kind of file at ``url`` that holds it. Empty if that is the file itself."""
    url: str
    start: int = 0
    """The member's offset, number or row."""
    size: int = 0
    column: str = ""


class File(NamedTuple):
    folder: str
    """Or the container that it is in."""
    name: str
    """The path below ``folder``, with forward slashes."""
    version: str
    """Changes when the content does; empty if that cannot be relied on."""
    place: Place | None = None
    digest: str = ""
    """Of a container's member, since listing them reads them."""
    fault: str = ""
    """Why it cannot be read, if that is known."""
    content: bytes = b""
    """Of a small one that exists only in memory."""

    @property
    def url(self) -> str:
        return f"{self.folder}/{self.name}"

    @property
    def address(self) -> str:
        """What to open: the file, or its container."""
        return self.place.url if self.place else self.url

    @property
    def is_packed(self) -> bool:
        return bool(self.place and self.place.container)

    @property
    def is_slow_alone(self) -> bool:
        """Whether it is quicker to read along with others."""
        return not self.content and (self.is_packed or is_remote(self.address))


def is_web(url: str) -> bool:
    return url[:8].lower().startswith(("http://", "https://"))


def is_remote(url: str) -> bool:
    return "://" in url


def to_url(location: Location) -> str:
    """A form that means the same to every process: an absolute path, or the URL."""
    text = os.fspath(location).removeprefix("file://")
    if is_web(text):
        return text
    return text.rstrip("/") if is_remote(text) else os.path.abspath(Path(text).expanduser())  # noqa: PTH100
