"""Serve an event stream that can be resumed, from Starlette: uvicorn encode_starlette:app"""

from starlette.applications import Starlette
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from sansio import sse

NEWS = ["one line", "two\nlines", "this stays text:\n\nevent: other"]


async def news(request):
    ids = [str(number) for number in range(1, len(NEWS) + 1)]
    last_id = request.headers.get("last-event-id")
    start = ids.index(last_id) + 1 if last_id in ids else 0
    if start == len(NEWS):
        return Response(status_code=204)  # Tells the client to stop reconnecting.

    async def events():
        yield sse.encode(None, retry=100)
        for index in range(start, len(NEWS)):
            yield sse.encode(NEWS[index], event="news", id=ids[index])

    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(events(), media_type="text/event-stream", headers=headers)


app = Starlette(routes=[Route("/news", news)])
