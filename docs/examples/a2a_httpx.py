"""Stream an A2A task over httpx, through any cuts: python a2a_httpx.py URL TEXT"""

import sys

import httpx

from sansio.a2a import ArtifactUpdate
from sansio.http import Backoff, Reconnect
from sansio.runtimes.blocking import a2a
from sansio.runtimes.integrations.httpx import Client


def resuming(reconnect: Reconnect) -> None:
    print(f"resuming after: {reconnect.error}", file=sys.stderr)


def main(url: str, text: str) -> None:
    with (
        httpx.Client() as session,
        Client(session) as http,
        a2a.Client(url, http=http, reconnect=Backoff(initial=0.1), on_reconnect=resuming) as agent,
    ):
        for event in agent.stream(text):
            if isinstance(event, ArtifactUpdate):
                print(event.artifact.text, end="", flush=True)
    print()


if __name__ == "__main__":
    main(*sys.argv[1:])
