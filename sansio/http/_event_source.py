"""An event stream that resumes (WHATWG HTML §9.2.3)."""

from __future__ import annotations

from collections.abc import Callable

from .._errors import ConnectionClosed, LocalProtocolError, RemoteProtocolError
from .._framing import MAX_SIZE
from ..sse import SSEDecoder
from ._backoff import Backoff, Reconnect
from ._effects import Close, Emit, Flow, Now
from ._frames import SSE_TYPE, event_reader
from ._messages import ConnectError, HTTPError, Request, with_defaults
from ._requests import check, follow
from ._retries import LONGEST_WAIT, REFUSALS, Retries

DEFAULT_BACKOFF = Backoff()

_STEADY = 30.0  # A stream that lived this long was working, even if it had nothing to say.


def _did_no_work(request: Request, error: Exception) -> bool:
    """Whether the server refused this very request, and not one that a 303 made of it."""
    return (
        isinstance(error, HTTPError)
        and error.status in REFUSALS
        and error.response.request.method == request.method
    )


def _resuming(request: Request, last_event_id: str) -> Request:
    """Return the request with the headers that ask for an event stream, from after this id."""
    headers = request.headers.without("last-event-id")
    if last_event_id:
        headers |= {"Last-Event-ID": last_event_id.encode("utf-8", "replace").decode("latin-1")}
    defaults = {"Accept": SSE_TYPE, "Cache-Control": "no-cache"}
    return with_defaults(request.replace(headers=headers), defaults)


def events(
    request: Request,
    *,
    last_event_id: str = "",
    reconnect: Backoff | None = DEFAULT_BACKOFF,
    resend: bool = False,
    wait_for_server: bool = False,
    on_reconnect: Callable[[Reconnect], object] | None = None,
    max_size: int = MAX_SIZE,
) -> Flow[None]:
    """Emit the events of a stream of server-sent events. This is the flow behind `Client.events`.

    Whenever a GET stream ends or breaks, it is resumed with the Last-Event-ID of the last whole
    event, until the server answers 204. A POST is sent only once, since it may do its work again.

    Args:
        request: The request for the stream.
        last_event_id: The id of the event after which to start.
        reconnect: Paces the tries. None makes one request only. If you pass a `Backoff` of your
            own, a POST is also sent again after a 429 or a 503, which say that no work was done.
        resend: Send a POST again whenever its stream breaks. After a clean end, it is sent again
            only if the stream gave a new event id.
        wait_for_server: Keep trying if even the first connection cannot be made.
        on_reconnect: A plain function that is called with a `Reconnect` before each wait.
        max_size: The most bytes in one event.

    Raises:
        HTTPError: The status is an error that will not pass, or the tries are spent.
        ContentTypeError: The reply is not an event stream.
        OSError: The connection failed, and is not to be tried again.
    """
    if not last_event_id:
        given = request.headers.get("last-event-id", "")
        last_event_id = given.encode("latin-1").decode("utf-8", "replace")
    retries = reconnect and Retries(reconnect, on_reconnect=on_reconnect)
    resumes = reconnect is not None and (resend or request.idempotent)
    if resumes:
        request = request.replace(retry=None)  # Or the two counts of tries would multiply.
    request = _resuming(request, last_event_id)
    retry = None
    while True:
        # A decoder for each connection, so that half an event goes with it, id and all.
        decoder = SSEDecoder(last_event_id=last_event_id, max_size=max_size)
        reader, opened = None, 0.0
        try:
            response = yield from follow(request)
            if response.status == 204:
                yield Close(response)
                return
            yield from check(response, *[SSE_TYPE] if response.media_type else [])
            opened = yield Now()
            yield Emit()
            reader = yield from event_reader(response, decoder, max_size)
            yield from reader.emit()
            if decoder.truncated:
                raise ConnectionClosed(f"the stream of {response.request} ended inside an event")
            if not resumes or not (request.idempotent or decoder.last_event_id != last_event_id):
                return
            failure: Exception = ConnectionClosed(f"the stream of {response.request} ended")
        except (OSError, HTTPError) as error:
            if isinstance(error, ConnectError):
                again = wait_for_server
            else:
                asked_to = reconnect is not DEFAULT_BACKOFF
                again = resumes or (asked_to and _did_no_work(request, error))
            if retries is None or not again:
                raise
            failure = error
        assert retries
        wait_for_server = True
        moved = decoder.last_event_id != last_event_id
        if reader and (reader.delivered or moved or (yield Now()) - opened >= _STEADY):
            retries.progress()
        if decoder.retry is not None:
            retry = min(decoder.retry, LONGEST_WAIT * 1000) / 1000
        last_event_id = decoder.last_event_id
        try:
            request = _resuming(request, last_event_id)
        except LocalProtocolError:
            message = f"cannot resume: no header can hold the event id {last_event_id[:40]!r}"
            raise RemoteProtocolError(message) from failure
        yield from retries.wait(failure, retry=retry)
