"""A news feed and a streamed answer on FastAPI: uvicorn events_fastapi:app"""

import os
import secrets
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException

from sansio.runtimes.integrations.broadcast import Broadcast
from sansio.runtimes.integrations.starlette import EventSourceResponse

app = FastAPI()
news = Broadcast(retry=100)


def editor(authorization: Annotated[str, Header()] = "") -> None:
    expected = f"Bearer {os.environ['EDITOR_TOKEN']}"
    if not secrets.compare_digest(authorization.encode(), expected.encode()):
        raise HTTPException(401)


@app.get("/news")
async def follow(last_event_id: Annotated[str | None, Header()] = None) -> EventSourceResponse:
    return EventSourceResponse(news.subscribe(last_event_id, replay=True))


@app.post("/news", dependencies=[Depends(editor)])
def publish(stories: Annotated[list[str], Body()]) -> list[str]:
    return [news.publish(story) for story in stories]


@app.post("/words", dependencies=[Depends(editor)])
async def split(text: Annotated[str, Body()]) -> EventSourceResponse:
    async def words() -> AsyncIterator[dict[str, str]]:
        for word in text.split():
            yield {"word": word}

    return EventSourceResponse(words())
