"""Cards, their cache, dialects, credentials, errors and downloads, on the pure flows."""

import pickle

import pytest

from sansio import a2a
from sansio.a2a import APIKey, Artifact, Basic, Bearer, CardCache, DownloadPolicy, Part, preview
from sansio.a2a.codec import DIALECTS, JSONRPC, REST
from sansio.a2a.flows import RemoteAgent, file_name, joined_parts
from sansio.http import ConnectError
from tests.a2a.scripted import URL, Network, agent, card, decode, reply, task

NEW, OLD = "/.well-known/agent-card.json", "/.well-known/agent.json"
ELSEWHERE = "https://other.test"
SECRET = "s3cret-value"


def done(dialect, operation, request=None):
    return reply(dialect.encode_result(operation, task("completed", "ok")))


def site(pages, otherwise=lambda request: reply({}, 404)):
    def answer(request):
        page = pages.get(request.url) or pages.get(request.url.removeprefix(URL)) or otherwise
        return page(request) if callable(page) else page

    return Network(answer)


def calls(request):
    return done(*decode(request.method, request.url, request.body))


@pytest.mark.parametrize(
    ("given", "served"),
    [
        ("", NEW),
        ("/", OLD),
        (NEW, NEW),
        (NEW, OLD),
        ("/a/b", "/a/b" + NEW),
        ("/cards/a.json", "/cards/a.json"),
        ("/card", "/card"),
        ("/rpc", NEW),
    ],
)
def test_the_card_is_found(given, served):
    network = site({served: reply(card(f"{URL}/rpc"))})
    assert network.run(RemoteAgent(URL + given).interface()).url == f"{URL}/rpc"
    assert network.requests[-1].url == URL + served


@pytest.mark.parametrize(
    "page",
    [
        reply({}, 404),
        reply({}, 403),
        (200, {"Content-Type": "text/html"}, [b"<html>"]),
        reply({"jsonrpc": "2.0", "error": {"code": -32600}}),
    ],
)
def test_without_a_card_the_url_is_the_endpoint(page):
    pages = {NEW: reply(card(f"{URL}/another-agent"))}
    network = site(pages, lambda request: calls(request) if request.method == "POST" else page)
    remote = RemoteAgent(f"{URL}/rpc?code=1")
    assert network.run(remote.send("hi")).text == "ok"
    assert network.requests[-1].url == f"{URL}/rpc?code=1"
    with pytest.raises((a2a.CardError, a2a.PermissionDeniedError)):
        network.run(remote.card())


@pytest.mark.parametrize("spoken", DIALECTS)
@pytest.mark.parametrize("has_card", [False, True])
def test_the_dialect_is_found_and_kept_when_no_card_or_a_wrong_one_names_it(spoken, has_card):
    def answer(request):
        if ".well-known" in request.url:
            other = {"1.0": "0.3", "0.3": "1.0"}[spoken.version]
            return reply(card(URL, other, spoken.binding), 200 if has_card else 404)
        dialect, operation = decode(request.method, request.url, request.body)
        if dialect == spoken:
            return done(dialect, operation)
        return reply(*dialect.encode_error(a2a.MethodNotFoundError())[::-1])

    network, remote = Network(answer), RemoteAgent(URL)
    assert network.run(remote.send("hi")).text == "ok"
    network.requests.clear()
    network.run(remote.get_task("t"))
    assert [request.headers["a2a-version"] for request in network.requests] == [spoken.version]


def test_the_interface_is_the_first_usable_one_unless_the_caller_chooses():
    offers = [
        {"url": "grpc.test:1", "protocolBinding": "GRPC", "protocolVersion": "1.0"},
        {"url": f"{URL}/future", "protocolBinding": JSONRPC, "protocolVersion": "2.0"},
        {"url": "/rest", "protocolBinding": REST, "protocolVersion": "1.0.1", "tenant": "a b"},
        {"url": "https://0.0.0.0/old", "protocolBinding": JSONRPC, "protocolVersion": "0.2.5"},
    ]
    network = site({NEW: reply(card(supportedInterfaces=offers))}, reply(task().to_json()))
    network.run(RemoteAgent(URL).get_task("x/y"))
    assert network.requests[-1].url == f"{URL}/rest/a%20b/tasks/x%2Fy"
    for choice in {"binding": "jsonrpc"}, {"version": "0.3"}:
        assert network.run(RemoteAgent(URL, **choice).interface()).url == f"{URL}/old"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"url": URL}, r"\$\.name: it is missing"),
        ({"name": "a"}, "supportedInterfaces.*url"),
        ({"name": "a", "url": 7}, r"\$\.url: expected a string"),
        (card(skills=[{"tags": "x"}]), r"\$\.skills\[0\]\.tags: expected an array"),
        (card(capabilities={"streaming": "yes"}), r"\$\.capabilities\.streaming"),
        (card(binding="GRPC"), "offers GRPC 1.0"),
        (card("file:///etc/passwd"), "url of interface 0"),
        (card("http://[bad"), "url of interface 0"),
        (card(supportedInterfaces=[{"url": URL, "tenant": ".."}]), "tenant of interface 0"),
        ([], "expected an object"),
    ],
)
def test_a_bad_card_is_reported_by_field(body, words):
    with pytest.raises(a2a.CardError, match=words):
        site({NEW: reply(body)}).run(RemoteAgent(URL).send("hi"))


def test_what_a_usable_card_lacks_is_listed():
    body = card(description="", defaultInputModes=[], skills=[{"id": "x", "tags": []}])
    assert site({NEW: reply(body)}).run(RemoteAgent(URL).card_omissions()) == [
        "$.version",
        "$.defaultOutputModes",
        "$.skills[0].name",
        "$.skills[0].description",
    ]


@pytest.mark.parametrize(
    ("headers", "lifetime"),
    [
        ({}, 300),
        ({"Cache_Control": "public, max-age=10"}, 10),
        ({"Cache_Control": "max-age=1000", "Age": "100"}, 900),
        ({"Expires": "Mon, 01 Jan 2001 00:01:00 GMT", "Date": "Mon, 01 Jan 2001 00:00:00 GMT"}, 60),
        ({"Expires": "0"}, 0),
        ({"Cache_Control": "no-cache"}, 0),
        ({"Cache_Control": "no-store, max-age=10"}, 0),
    ],
)
def test_a_card_is_kept_as_long_as_its_headers_say(headers, lifetime):
    network, cache = site({NEW: reply(card(), **headers)}), CardCache()
    remote = RemoteAgent(URL, cache=cache)
    network.run(remote.card())
    if lifetime:
        network.now += lifetime - 1
        network.run(remote.card())
        network.run(RemoteAgent(URL + "/", cache=cache).card())
        network.now += 1
    assert len(network.requests) == 1
    network.run(remote.card())
    assert len(network.requests) == 2


def test_a_stale_card_is_revalidated_and_a_cleared_one_fetched():
    def page(request):
        unchanged = request.headers.get("if-none-match") == 'W/"1"'
        return (304, {}, []) if unchanged else reply(card(), ETag='W/"1"', Cache_Control="no-cache")

    network, remote = site({NEW: page}), RemoteAgent(URL)
    for forget in (int, int, int, lambda: remote.cache.clear(URL), remote.cache.clear):
        forget()
        assert network.run(remote.card()).name == "a"
    asked = ["if-none-match" in request.headers for request in network.requests]
    assert asked == [False, True, True, False, False]


def test_a_kept_card_does_not_strand_the_client_when_the_agent_moves():
    def gone(request):
        raise ConnectError("refused")

    pages = {NEW: reply(card(ELSEWHERE)), f"{ELSEWHERE}/": gone}
    network, remote = site(pages, calls), RemoteAgent(URL)
    network.run(remote.card())
    pages[NEW] = reply(card())
    assert network.run(remote.send("hi")).text == "ok"


@pytest.mark.parametrize(
    ("credentials", "shown"),
    [
        (Bearer("abc\n"), "authorization: Bearer abc"),
        (Basic("é", "p:w"), "authorization: Basic w6k6cDp3"),
        (APIKey("abc"), "x-custom: abc"),
        (APIKey("abc", name="X-Mine"), "x-mine: abc"),
        (APIKey("a&c", name="k", location="query"), "/?k=a%26c"),
        (APIKey("abc", name="k", location="cookie"), "cookie: k=abc"),
    ],
)
def test_credentials_are_sent(credentials, shown):
    schemes = {"key": {"type": "apiKey", "in": "header", "name": "X-Custom"}}
    network = Network(agent(done, card(securitySchemes=schemes)))
    network.run(RemoteAgent(URL, credentials=credentials).send("hi"))
    request = network.requests[-1]
    sent = [request.url.removeprefix(URL), *(f"{k.lower()}: {v}" for k, v in request.headers)]
    assert shown in sent
    assert "abc" not in repr(credentials)


@pytest.mark.parametrize("other", [ELSEWHERE, "https://agent.test:8443"])
@pytest.mark.parametrize("way", ["card", "card_url", "redirect", "download"])
def test_credentials_stay_with_their_origin(way, other):
    def answer(request):
        if request.origin != URL:
            return reply({}, 401)
        if ".well-known" in request.url:
            return reply(card(other if way == "card" else URL))
        return 307, {"Location": other}, []

    def secrets_elsewhere(**options):
        network = Network(answer)
        remote = RemoteAgent(
            URL.replace("//", f"//me:{SECRET}@"),
            card_url=other if way == "card_url" else None,
            credentials=APIKey(SECRET, name="k", location="query"),
            headers={"X-Plain": SECRET},
            downloads=DownloadPolicy(hosts=["agent.test", "other.test"]),
            **options,
        )
        with pytest.raises(a2a.A2AError) as caught:
            network.run(remote.read(Part(url=URL)) if way == "download" else remote.send("hi"))
        last = network.requests[-1]
        assert last.origin == other
        assert SECRET not in str(caught.value)
        found = [SECRET in last.url, "x-plain" in last.headers, "authorization" in last.headers]
        return found, str(caught.value)

    found, message = secrets_elsewhere()
    assert found == [False] * 3
    assert way == "download" or f"were not sent to {other}" in message
    assert secrets_elsewhere(trusted_origins=[other])[0] == [True] * 3


@pytest.mark.parametrize(
    "other", ["http://agent.test", "http://agent.test:81", "http://other.test"]
)
@pytest.mark.parametrize("way", ["card", "card redirect", "redirect", "download"])
def test_https_never_goes_on_in_the_clear(way, other):
    def answer(request):
        if ".well-known" in request.url and way != "card redirect":
            return reply(card(f"{other}/rpc" if way == "card" else URL))
        if way == "card" or request.origin != URL:
            return reply({}, 401)
        return 307, {"Location": other}, []

    def last_request(**options):
        network = Network(answer)
        policy = DownloadPolicy(hosts=["agent.test", "other.test"])
        remote = RemoteAgent(URL, downloads=policy, **options)
        with pytest.raises(a2a.A2AError):
            network.run(remote.read(Part(url=URL)) if way == "download" else remote.send("hi"))
        assert options or {request.origin for request in network.requests} == {URL}
        return network.requests[-1]

    upgraded = way == "card" and "agent.test" in other
    assert (last_request().url == f"{URL}/rpc") == upgraded
    assert last_request(trusted_origins=[other]).origin == other


@pytest.mark.parametrize("version", ["1.0", "0.3"])
def test_a_card_is_found_where_the_version_chooses_it(version):
    network = Network(lambda r: reply(card(), 200 if r.headers["a2a-version"] == version else 400))
    assert network.run(RemoteAgent(URL).card()).name == "a"


def test_a_redirect_that_would_drop_the_message_is_an_error():
    network = Network(agent(lambda *_: (301, {"Location": "/new"}, [])))
    with pytest.raises(a2a.InvalidResponseError, match="use the new URL"):
        network.run(RemoteAgent(URL).send("hi"))


@pytest.mark.parametrize(("cache", "asked"), [(False, 4), (True, 2)])
def test_a_token_is_refreshed_after_a_401(cache, asked):
    tokens = []

    def token():
        tokens.append("old" if len(tokens) < 2 - cache else "new")
        return tokens[-1]

    def handle(dialect, operation, request):
        fresh = request.headers["authorization"] == "Bearer new"
        return done(dialect, operation) if fresh else reply({}, 401)

    network = Network(agent(handle))
    remote = RemoteAgent(URL, credentials=Bearer(token, cache=cache))
    assert network.run(remote.send("hi")).text == network.run(remote.get_task("t")).text == "ok"
    assert len(tokens) == asked


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("method", ["send", "stream", "get_task"])
@pytest.mark.parametrize(
    ("status", "error"),
    [
        (401, a2a.AuthenticationError),
        (403, a2a.PermissionDeniedError),
        (429, a2a.RateLimitError),
        (500, a2a.ServerError),
        (503, a2a.ServerError),
    ],
)
def test_http_errors_are_the_same_in_every_dialect(dialect, method, status, error):
    headers = {"WWW-Authenticate": 'Bearer realm="x"', "Retry-After": "7"}
    body = [f"no good: {SECRET}\x1b[2J".encode()]
    served = card(URL, dialect.version, dialect.binding)
    network = Network(agent(lambda *_: (status, headers, body), served))
    with pytest.raises(error, match=f"no good.*HTTP {status}") as caught:
        network.run(getattr(RemoteAgent(URL, credentials=APIKey(SECRET, name="Odd")), method)("t"))
    for seen in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert (seen.status, seen.retry_after) == (status, 7)
        assert seen.www_authenticate == 'Bearer realm="x"'
        assert SECRET not in f"{seen} {seen!r}" and str(seen).isprintable()
    assert len(network.requests) == 2


@pytest.mark.parametrize(
    ("version", "name"), [("1.0", "A2A-Extensions"), ("0.3", "X-A2A-Extensions")]
)
def test_extensions_are_asked_for_and_reported(version, name):
    def handle(dialect, operation, request):
        status, headers, body = done(dialect, operation)
        return status, headers | {name: request.headers[name].split(",")[1]}, body

    remote = RemoteAgent(URL, extensions=["urn:a", "urn:b"])
    Network(agent(handle, card(version=version))).run(remote.send("hi"))
    assert remote.activated_extensions == ("urn:b",)


def test_tasks_list_over_0_3_and_pages_that_never_end():
    old = DIALECTS[1].encode_event(task())["result"]
    for result in [old], {"tasks": [old]}:
        network = site({NEW: reply(card(version="0.3"))}, reply({"id": 1, "result": result}))
        assert network.run(RemoteAgent(URL).list_tasks(state="input-required")).tasks == (task(),)
        assert b'"tasks/list","params":{"status":"input-required"}' in network.requests[-1].body
    with pytest.raises(a2a.InvalidResponseError, match="circle"):
        site({NEW: reply(card())}, reply({"nextPageToken": "x"})).run(RemoteAgent(URL).iter_tasks())


FILE = Part(url="https://files.test/a?sig=hush")


def download(answer, **policy):
    network = Network(answer)
    downloads = DownloadPolicy(**policy) if policy else None
    try:
        network.run(RemoteAgent(URL, downloads=downloads).read(FILE))
    except a2a.DownloadError as error:
        assert "hush" not in str(error)
        return str(error), [f"{request.method} {request.host}" for request in network.requests]
    return b"".join(chunk.data for chunk in network.items)


def test_downloads_are_guarded():
    def moved(request):
        return 302, {"Location": "https://files.test.other.test/"}, []

    def endless(request):
        return (
            200,
            {"Content-Length": "1"} if request.method == "HEAD" else {},
            iter(lambda: b"x", 0),
        )

    def signed(request):
        return (403, {}, []) if request.method == "HEAD" else (200, {}, [b"12", b"345"])

    allowed = {"hosts": ["files.test"], "max_size": 5}
    head, get = "HEAD files.test", "GET files.test"
    for (message, requests), words, expected in [
        (download(signed), "downloading is off", []),
        (download(signed, hosts=["iles.test"]), "not an allowed host", []),
        (download(moved, **allowed), "redirected to files.test.other.test", [head]),
        (download(lambda _: (200, {"Content-Length": "6"}, []), **allowed), "limit of 5", [head]),
        (download(endless, **allowed), "limit of 5", [head, get]),
        (download(lambda _: (404, {}, []), **allowed), "HTTP 404", [head, get]),
    ]:
        assert (words in message, requests) == (True, expected)
    assert download(signed, **allowed) == b"12345"


def test_the_allow_list():
    policy = DownloadPolicy(hosts=["Files.test", "*.cdn.test", "a.test:8443", "[::1]"])
    for url in (
        "http://files.test:1/",
        "https://x.y.cdn.test",
        "https://a.test:8443",
        "http://[::1]",
    ):
        assert policy.allows(url)
    for url in "https://cdn.test", "https://xcdn.test", "https://a.test", "ftp://files.test":
        assert not policy.allows(url)
    assert not policy.allows("https://files.test@other.test/")
    for hosts in [], ["*"], ["https://a.test"], [""]:
        with pytest.raises(ValueError, match="host"):
            DownloadPolicy(hosts=hosts)


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("report.pdf", "report.pdf"),
        ("../../etc/passwd", "passwd"),
        ("C:\\x\\..\\a.txt", "a.txt"),
        ("C:a.txt:stream", "C_a.txt_stream"),
        (".bashrc", "bashrc"),
        ("-rf", "rf"),
        ("..", "id.bin"),
        ("nul.txt", "_nul.txt"),
        ("a\n\x00\ud800\u202e.b. ", "a____.b"),
        ("é" * 300 + ".txt", "é" * 90 + ".txt"),
    ],
)
def test_a_file_name_is_one_plain_name(given, name):
    assert file_name(Part(raw=b"", filename=given), "../id") == name


def test_chunks_are_joined_and_previewed():
    image = Part(raw=b"\x89PNG", media_type="image/png")
    note = [Part(raw=b"caf\xc3", filename="a.txt"), Part(raw=b"\xa9")]
    artifact = Artifact(parts=["hello ", "world", Part(data={"n": 1}), *note, image, image, FILE])
    assert len(joined_parts(artifact)) == 6
    assert preview(artifact, limit=30).splitlines() == [
        "hello world",
        *("{", '  "n": 1', "}"),
        "café",
        *["[image/png, 4 bytes of binary data]"] * 2,
        f"[at {FILE.url}]",
    ]
    assert preview(Part(text="abcdef"), limit=2) == "ab… [4 more characters]"
