"""HTTP/1.1 for streams and RPC: a client's values and errors. Its work is in `flows`."""

from ._event_source import Backoff, Reconnect
from ._headers import Headers
from ._messages import (
    CertificateError,
    ConnectError,
    ConnectTimeout,
    ContentTypeError,
    HTTPError,
    Request,
    Response,
)

__all__ = [
    "Backoff",
    "CertificateError",
    "ConnectError",
    "ConnectTimeout",
    "ContentTypeError",
    "HTTPError",
    "Headers",
    "Reconnect",
    "Request",
    "Response",
]
