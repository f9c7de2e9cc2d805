"""Files at HTTP addresses, with time-outs, retries and a limit on their size."""

import errno
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cache

import httpx
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from hca_storage.errors import MAX_FILE_BYTES, TOO_LARGE

TIMEOUT = httpx.Timeout(20, connect=10, pool=None)
DEADLINE_SECONDS = 300  # for a server that trickles
BUSY = 408, 425, 429
SETTLING_SECONDS = 2  # Last-Modified counts whole seconds

retried = retry(
    retry=retry_if_exception_type(ConnectionError),
    stop=stop_after_attempt(3),
    wait=wait_exponential(0.5),
    reraise=True,
)


@cache
def _client() -> httpx.Client:
    headers = {"User-Agent": "hca-saliency", "Accept-Encoding": "identity"}
    return httpx.Client(timeout=TIMEOUT, follow_redirects=True, headers=headers)


@contextmanager
def _response(method: str, url: str, headers: dict[str, str]) -> Iterator[httpx.Response]:
    """``ConnectionError`` is for what may pass, and any other ``OSError`` for what will not."""
    try:
        with _client().stream(method, url, headers=headers) as response:
            if not response.is_success:
                status = response.status_code
                cause = f"HTTP {status} {httpx.codes.get_reason_phrase(status)}"
                if status >= 500 or status in BUSY:
                    raise ConnectionError(errno.EAGAIN, cause)
                raise OSError(errno.ENOENT if status in (404, 410) else errno.EINVAL, cause)
            yield response
    except httpx.TimeoutException:
        raise ConnectionError(errno.ETIMEDOUT, "the server did not answer in time") from None
    except (httpx.NetworkError, httpx.RemoteProtocolError, httpx.ProxyError) as error:
        raise ConnectionError(errno.ECONNRESET, f"the connection failed ({error})") from None
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise OSError(errno.EINVAL, f"not a usable address ({type(error).__name__})") from None


@retried
def download(url: str, start: int = 0, end: int | None = None) -> bytes:
    """The whole file, or its bytes from ``start`` to before ``end``."""
    deadline, content = time.monotonic() + DEADLINE_SECONDS, bytearray()
    with _response("GET", url, {"Range": f"bytes={start}-{end - 1}"} if end else {}) as response:
        if not end and int(response.headers.get("Content-Length", 0)) > MAX_FILE_BYTES:
            raise OSError(errno.EFBIG, TOO_LARGE)
        unwanted = 0 if response.status_code == httpx.codes.PARTIAL_CONTENT else start
        for chunk in response.iter_bytes():
            content += chunk[unwanted:]
            unwanted = max(unwanted - len(chunk), 0)
            if end and len(content) >= end - start:
                return bytes(content[: end - start])
            if len(content) > MAX_FILE_BYTES:
                raise OSError(errno.EFBIG, TOO_LARGE)
            if time.monotonic() > deadline:
                raise OSError(errno.ETIME, f"the download took over {DEADLINE_SECONDS} s")
    return bytes(content)


@retried
def size_of(url: str) -> int:
    with _response("GET", url, {}) as response:  # a signed address may allow nothing but GET
        if "Content-Length" not in response.headers:
            raise OSError(errno.EINVAL, "the server does not tell the file's size")
        return int(response.headers["Content-Length"])


def version_of(url: str) -> str:
    """Empty if the server gives none that can be relied on, or does not answer."""
    with suppress(OSError, KeyError, ValueError), _response("HEAD", url, {}) as response:
        headers = response.headers
        if "Last-Modified" in headers:  # many servers make their ETag from it
            changed, now = (parsedate_to_datetime(headers[h]) for h in ("Last-Modified", "Date"))
            if (now - changed).total_seconds() < SETTLING_SECONDS:
                return ""
        if marks := [headers[name] for name in ("ETag", "Last-Modified") if name in headers]:
            return " ".join([*marks, headers.get("Content-Length", "")])
    return ""
