"""WSGIApp against the standard library's checker of PEP 3333."""

import contextlib
import io
from wsgiref.util import setup_testing_defaults
from wsgiref.validate import validator

import pytest

from sansio.http.server import Limits, ServerResponse, StreamResponse
from sansio.runtimes.blocking.http import WSGIApp


def app(request):
    if request.path == "/stream":
        return StreamResponse.sse(lambda stream: stream.send_event("x"))
    return ServerResponse.text(request.body.decode(), headers={"Connection": "close"})


def call(wsgi, body=b"", **environ):
    environ = {"QUERY_STRING": "", "SCRIPT_NAME": "", "PATH_INFO": "/", **environ}
    environ["wsgi.input"] = io.BytesIO(body)
    setup_testing_defaults(environ)
    heads = []
    with contextlib.closing(validator(wsgi)(environ, lambda *head: heads.append(head))) as parts:
        ((status, fields),) = heads
        assert "Connection" not in dict(fields)
        return status, b"".join(parts)


def test_replies_conform_and_give_their_place_back():
    wsgi = WSGIApp(app, limits=Limits(max_connections=1))
    for _ in range(2):
        assert call(wsgi, b"hi, and more", CONTENT_LENGTH="2") == ("200 OK", b"hi")
        assert call(wsgi, PATH_INFO="/stream") == ("200 OK", b"data: x\n\n")
        assert call(wsgi, PATH_INFO="/stream", REQUEST_METHOD="HEAD") == ("200 OK", b"")


@pytest.mark.parametrize(
    ("environ", "status"),
    [({"CONTENT_LENGTH": "3"}, "400"), ({"HTTP_TRANSFER_ENCODING": "chunked"}, "411")],
)
def test_a_body_that_cannot_be_read_whole_is_refused(environ, status):
    assert call(WSGIApp(app), b"hi", **environ)[0].startswith(status)
