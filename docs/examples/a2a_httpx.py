"""Stream an A2A task over httpx, through any cuts: python a2a_httpx.py URL TEXT"""

import sys

import httpx
from httpx_driver import drive

from sansio.a2a import ArtifactUpdate, TaskReducer
from sansio.a2a.flows import RemoteAgent
from sansio.http import Backoff


def resuming(reconnect):
    print(f"resuming after: {reconnect.error}", file=sys.stderr)


def main(url, text):
    agent = RemoteAgent(url, reconnect=Backoff(initial=0.1), on_reconnect=resuming)
    reducer = TaskReducer()
    with httpx.Client(timeout=60) as client:
        for event in drive(agent.stream(text, reducer=reducer), client):
            if isinstance(event, ArtifactUpdate):
                print(event.artifact.text, end="", flush=True)
    print(f"\n[{reducer.status.state.label}]")


if __name__ == "__main__":
    main(*sys.argv[1:])
