"""The tests that the client passes against the official SDKs' servers, against ours."""

import collections
import re

import attrs
import pytest

from sansio.a2a import AgentCard, AgentSkill
from sansio.a2a.server import Agent, Authenticator, PushPolicy
from sansio.http.server import ServerResponse
from sansio.runtimes.blocking import a2a, http
from tests.a2a import test_client_sdks as suite

client = suite.client
CARD = AgentCard(name="echo", skills=(AgentSkill(id="echo"),))


@pytest.fixture(scope="module")
def url():
    runs = collections.Counter()

    def echo(ctx):
        runs[ctx.text] += 1
        if ctx.text.startswith("ask"):
            ctx.ask("Echo what?")
        for word in re.findall(r"\s*\S+\s*", ctx.text):
            ctx.sleep({"slow": 0.5, "drip": 0.001}.get(ctx.text[:4], 0))
            ctx.write(word)

    def site(request):
        return ServerResponse.json(dict(runs)) if request.path == "/runs" else app(request)

    extended = attrs.evolve(CARD, name="echo, extended")
    agent = Agent(
        CARD, echo, authenticate=Authenticator(lambda _: "anyone"), extended_card=extended
    )
    app = a2a.AgentApp(agent, push=PushPolicy(allow=["127.0.0.1"], public=False))
    with http.serve(site) as server, app:
        yield server.url


@pytest.fixture(params=["1.0 jsonrpc", "1.0 rest", "0.3 jsonrpc", "0.3 rest"])
def peer(request, url):
    return suite.Peer("sansio", *request.param.split(), url)


@pytest.fixture(params=["asyncio"])
def rt(rt):
    rt.check_leaks = False  # The server's threads and sockets are in this process.
    return rt


test_the_card_and_the_interface = suite.test_the_card_and_the_interface
test_every_kind_of_part_comes_back = suite.test_every_kind_of_part_comes_back
test_a_send_that_does_not_wait_and_a_cancel = suite.test_a_send_that_does_not_wait_and_a_cancel
test_errors = suite.test_errors
test_push_configs = suite.test_push_configs
test_without_a_card = suite.test_without_a_card_the_dialect_is_found
test_a_question_and_a_subscription = suite.test_a_stream_a_question_and_a_subscription
test_a_cut_stream = suite.test_a_cut_stream_gives_the_text_whole_and_once


def test_listing(client, peer):
    suite.test_listing(client, peer._replace(version="1.0"))  # Unlike the SDKs, in 0.3 too.
