"""Text that is safe to show: without credentials, and without control characters."""

import os
import re

USER_INFO = re.compile(r"(?<=://)[^/\s]*@|(?<=://)[^/\s:@]+:(?!\d+/)[^\s@]*@")
QUERY = re.compile(r"(://[^\s?]*)\?[^\s'\"]*=[^\s'\"]*")
SECRET_NAME = re.compile(r"SECRET|TOKEN|PASSWORD|API_KEY|ACCESS_KEY|_KEY$|AUTH_STRING", re.I)
SHORTEST_SECRET = 8  # shorter values, such as "true", occur in ordinary text


def redact(text: str) -> str:
    """Hide URLs' passwords and queries, and the values of secret environment variables.

    >>> redact("ftp://me:hunter2@example.org/photos?token=abc")
    'ftp://***@example.org/photos?***'
    """
    text = QUERY.sub(r"\1?***", USER_INFO.sub("***@", text))
    for name, value in os.environ.items():
        if len(value) >= SHORTEST_SECRET and SECRET_NAME.search(name):
            text = text.replace(value, "***")
    return text


def printable(text: str) -> str:
    """A file's name must not steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def describe_error(error: BaseException) -> str:
    """An exception on one line, safe to show."""
    return redact(" ".join(f"{type(error).__name__}: {error}".split())).removesuffix(":")


def unreadable(error: BaseException) -> str:
    return f"cannot be read: {getattr(error, 'strerror', None) or type(error).__name__}"
