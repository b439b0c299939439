"""A news feed and a streamed answer on Django: uvicorn events_django:app

Under WSGI, make the views plain functions, and use `subscribe_blocking` and a plain generator.
"""

import json
from collections.abc import AsyncIterator

from django.conf import settings
from django.core.asgi import get_asgi_application
from django.http import HttpRequest, HttpResponseBase, JsonResponse, StreamingHttpResponse
from django.urls import path

from sansio import sse
from sansio.runtimes.integrations.asgi import EndStreamsAtShutdown
from sansio.runtimes.integrations.broadcast import Broadcast

STREAM = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache, no-transform",  # These two ask proxies to hold nothing back.
    "X-Accel-Buffering": "no",
}

news = Broadcast(retry=100)


async def feed(request: HttpRequest) -> HttpResponseBase:
    if request.method == "POST":
        return JsonResponse([news.publish(story) for story in json.loads(request.body)], safe=False)
    last_event_id = request.headers.get("Last-Event-ID")
    return StreamingHttpResponse(news.subscribe(last_event_id, replay=True), headers=STREAM)


async def split(request: HttpRequest) -> HttpResponseBase:
    async def words() -> AsyncIterator[bytes]:
        for word in json.loads(request.body).split():
            yield sse.encode(word)

    return StreamingHttpResponse(words(), headers=STREAM)


urlpatterns = [path("news", feed), path("words", split)]
settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1", "localhost"])
app = EndStreamsAtShutdown(get_asgi_application())
