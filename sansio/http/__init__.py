"""HTTP/1.1 for streams and RPC: a client's values and errors. Its work is in `flows`."""

from sansio._public import publish

from ._backoff import Backoff, Reconnect
from ._headers import Headers, HeadersLike
from ._messages import (
    CertificateError,
    ConnectError,
    ConnectTimeout,
    ContentTypeError,
    HTTPError,
    Request,
    RequestOptions,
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
    "HeadersLike",
    "Reconnect",
    "Request",
    "RequestOptions",
    "Response",
]

publish(globals())
