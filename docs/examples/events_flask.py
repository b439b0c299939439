"""A news feed and a streamed answer on Flask: flask --app events_flask run"""

from flask import Flask, Response, request

from sansio import sse
from sansio.runtimes.integrations.broadcast import Broadcast

STREAM = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache, no-transform",  # These two ask proxies to hold nothing back.
    "X-Accel-Buffering": "no",
}

app = Flask(__name__)
news = Broadcast(retry=100)


@app.get("/news")
def follow() -> Response:
    last_event_id = request.headers.get("Last-Event-ID")
    return Response(news.subscribe_blocking(last_event_id, replay=True), headers=STREAM)


@app.post("/news")
def publish() -> list[str]:
    return [news.publish(story) for story in request.get_json()]


@app.post("/words")
def split() -> Response:
    return Response((sse.encode(word) for word in request.get_json().split()), headers=STREAM)
