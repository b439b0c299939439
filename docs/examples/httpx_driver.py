"""Runs any flow on an `httpx.Client`, in place of sansio's own HTTP client."""

import random
import time

import httpx

from sansio import ConnectionClosed, RemoteProtocolError
from sansio.http import ConnectError, Headers, Response, flows


def drive(flow, client):
    """Yield what the flow emits, and return its result."""
    replies, resume, outcome = {}, flow.send, None
    try:
        while True:
            try:
                effect = resume(outcome)
            except StopIteration as end:
                return end.value
            resume, outcome = flow.send, None
            if isinstance(effect, flows.Emit):
                yield from effect.items
                continue
            try:
                outcome = perform(effect, client, replies)
            except httpx.RequestError as error:
                resume, outcome = flow.throw, translate(error)
    finally:
        for reply, _ in replies.values():
            reply.close()


def perform(effect, client, replies):
    match effect:
        case flows.Open(request, addresses=()):
            headers = request.headers.to_bytes()
            built = client.build_request(
                request.method, request.url, headers=headers, content=request.body
            )
            # The flow decides which redirects to follow, and which headers go along.
            reply = client.send(built, stream=True, follow_redirects=False)
            response = Response(request, reply.status_code, Headers.from_bytes(reply.headers.raw))
            replies[response] = reply, reply.iter_bytes()
            return response
        case flows.Read(response):
            data = b""
            try:
                data = next(replies[response][1], b"")
            finally:
                if not data:
                    perform(flows.Close(response), client, replies)
            return data
        case flows.Close(response):
            return replies.pop(response)[0].close() if response in replies else None
        case flows.Sleep(seconds):
            return time.sleep(seconds)
        case flows.Now():
            return time.time()
        case flows.Random():
            return random.random()
    # Resolve, and Open with addresses, guard downloads. To ignore them would lift the guard.
    raise NotImplementedError("this driver cannot pin the addresses that it dials")


def translate(error):
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout):
        return ConnectError(str(error))  # This one says that the request did not go out.
    if isinstance(error, httpx.TimeoutException):
        return TimeoutError(str(error))
    if isinstance(error, httpx.DecodingError):
        return RemoteProtocolError(str(error))
    return ConnectionClosed(str(error))
