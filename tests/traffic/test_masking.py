"""No secret reaches a record, and all else arrives unchanged."""

import base64
import json
import re
from itertools import pairwise
from urllib.parse import quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sansio.content_length import ContentLengthDecoder
from sansio.runtimes.blocking import TrafficLog
from sansio.traffic import received_stream


def through(chunks, secrets=(), framing="ndjson"):
    log = TrafficLog(secrets=secrets)
    tap = log.stream("peer", framing)
    for chunk in chunks:
        tap.received(chunk)
    tap.close()
    return received_stream(log.records)


@pytest.mark.parametrize(
    "name",
    [
        *["Authorization", "proxy-authorization", "X-API-Key", "Cookie", "Set-Cookie", "api-key"],
        *["X-Auth-Token", "X-A2A-Notification-Token", "Ocp-Apim-Subscription-Key", "X-Auth"],
    ],
)
def test_secret_headers(name):
    log = TrafficLog()
    tap = log.http("GET", "http://h/", {name: "a=b", "Accept": "*/*"})
    tap.response(401, {name: "c", "WWW-Authenticate": "Bearer realm=x"})
    assert [record.headers for record in log.records if record.headers] == [
        ((name, "***"), ("Accept", "*/*")),
        ((name, "***"), ("WWW-Authenticate", "Bearer realm=x")),
    ]


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://ada:pw@h/a@b", "https://***@h/a@b"),
        ("https://ada:p@w@h/", "https://***@h/"),
        ("https://h/?a=1&access_token=t&key=k", "https://h/?a=1&access_token=***&key=***"),
        ("/in?token=t&next=http://a:b@h/", "/in?token=***&next=http://***@h/"),
        pytest.param(f"/{'x' * 9000}?key=k", f"/{'x' * 9000}?key=***", id="long"),
        ("/path?apiKey=k&monkey=1", "/path?apiKey=***&monkey=1"),
    ],
)
def test_credentials_in_urls(url, shown):
    log = TrafficLog()
    tap = log.http("GET", url, {})
    tap.response(302, {"Location": url})
    assert log.records[0].text == f"GET {shown}"
    assert log.records[-1].headers == (("Location", shown),)


@pytest.mark.parametrize(
    ("url", "headers"),
    [
        ("http://h/", {"Authorization": "Bearer hunter2"}),
        ("http://h/", {"Authorization": "Basic " + base64.b64encode(b"ada:hunter2").decode()}),
        ("http://h/", {"Cookie": "theme=dark; session=hunter2"}),
        ("http://ada:hunter2@h/", {}),
        ("http://h/?token=hunter2", {}),
    ],
)
def test_a_credential_that_the_peer_repeats(url, headers):
    log = TrafficLog()
    tap = log.http("POST", url, headers)
    tap.response(401, {"Content-Type": "application/json", "X-Echo": "got hunter2"})
    tap.received(b'{"jsonrpc":"2.0","id":1,"error":{"code":1,"message":"dark hunter2"}}')
    tap.close("refused hunter2")
    assert "hunter2" not in repr(log.records)
    assert "error 1 (dark *******)" in repr(log.records)


def test_a_configured_secret_in_every_spelling():
    secret = 'pä/ss "word'
    log = TrafficLog(secrets=[secret, ""])
    tap = log.stream(f"agent --key {secret}", "ndjson")
    assert log.records[0].text == "open agent --key *** (ndjson)"
    for spelling in secret, json.dumps(secret)[1:-1], quote_plus(secret):
        tap.sent(f"<{spelling}>".encode())
        assert log.records[-1].data == b"<%b>" % (b"*" * len(spelling.encode()))
    log.mask("later")
    tap.sent(b"later\n")
    assert log.records[-1].data == b"*****\n"


PIECES = [
    (b"hunter2", b"*******"),
    (b"hunter", b"hunter"),
    (b"https://ada:pw@h/x", b"https://******@h/x"),
    (rb'"https:\/\/a:b@h\/?a=1\u0026token=c\/d"', rb'"https:\/\/***@h\/?a=1\u0026token=****"'),
    (rb'{"password": "a\"b\\","user":"c"}', b'{"password": "******","user":"c"}'),
    (b'{"accessToken":"%b"}' % (b"t" * 200), b'{"accessToken":"%b"}' % (b"*" * 200)),
    (b'{"name":"OPENAI_API_KEY","value":"k"}', b'{"name":"OPENAI_API_KEY","value":"*"}'),
    (b'{"token":"Hello","url":"http://h/?a=1"}', b'{"token":"Hello","url":"http://h/?a=1"}'),
    (b"\xff:/\xc3", b"\xff:/\xc3"),
]


@given(st.lists(st.sampled_from(PIECES), max_size=6), st.data())
def test_any_split_is_masked_alike(pieces, data):
    wire, masked = (b" ".join(piece[side] for piece in pieces) for side in (0, 1))
    cuts = sorted(data.draw(st.lists(st.integers(0, len(wire)))))
    chunks = [wire[a:b] for a, b in pairwise([0, *cuts, len(wire)])]
    assert through(chunks, ["hunter2"]) == masked


@pytest.mark.parametrize(("wire", "masked"), PIECES)
def test_a_byte_at_a_time(wire, masked):
    assert through([bytes([byte]) for byte in wire], ["hunter2"]) == masked


def test_masking_keeps_the_framing_true():
    stream = through([b'Content-Length: 9\r\n\r\n"hunter2"'], "hunter2", "content-length")
    assert ContentLengthDecoder().receive_data(stream) == [b'"*******"']


NAMES = ["secret", "DB_PASSWORD", "openai_API_key", "ssh_private_key", "x" * 300 + "_Token"]
BLANKS = st.text(" \t\r\n", max_size=3) | st.just("\n" + " " * 700)
FORMS = [
    '{{"a": "b", "{name}"{0}:{1}"{value}", "token": "c"}}',
    "a=b&{name}={value}&token=c",
    r'{{"arguments": "{{\"{name}\":\n  \"{value}\", \"token\": \"c\"}}"}}',
    'data: {{"{name}":\ndata:   "{value}"}}\n\n',
    "a=b&user%5B{name}%5D={value}",
    '--x\r\nContent-Disposition: form-data; name="{name}"\r\nA: b\r\n\r\n{value}\r\n--x--',
]


@given(st.sampled_from(FORMS), st.sampled_from(NAMES), BLANKS, BLANKS, st.data())
def test_a_value_under_a_secret_name_is_masked_however_it_is_spaced(form, name, one, two, data):
    wire, expected = (
        form.format(one, two, name=name, value=v).encode() for v in ("hush-hush", "*" * 9)
    )
    cuts = sorted(data.draw(st.lists(st.integers(0, len(wire)))))
    assert through(wire[start:end] for start, end in pairwise([0, *cuts, len(wire)])) == expected


@pytest.mark.parametrize("size", [1, 2, 3, 1000])
def test_a_nested_secret_is_masked_past_its_own_escapes(size):
    wire = json.dumps(json.dumps({"private-key": 'X"X\\\nX\\', "user": "ada"})).encode()
    shown = through(wire[at : at + size] for at in range(0, len(wire), size))
    assert b"X" not in shown and shown.endswith(rb'\", \"user\": \"ada\"}"')


def part(head, value, end="\r\n"):
    return end.join(["--b", f"Content-Disposition: form-data; {head}", "", value, "--b--", ""])


# What is between < and > is hidden, and all else stays.
SPELLINGS = [
    r'{"api\u005fkey": "<k>", "\u0070ass\u0057ord": "<k>", "\u0063redentials": "<k>", "a": "b"}',
    r'{"arguments": "{\"api\\u005Fkey\": \"<k>\", \"a\": \"b\"}", "c": "d"}',
    r'{"api_key": ["<k]\">", ["<k>"], null], "a": ["b"]}',
    '{"password": {"<old>": "<k}>",\n "<new>": {"<a>": true}}, "a": {"b": "c"}}',
    r'{"a": "{\"secret\": [\"<k\\\">\", {\"<k>\": \"<k>\"}], \"b\": \"c\"}"}',
    r'{"a": "{\u0022password\u0022:\u0022<k\\\u0022\u00e9\\n\\\\>\u0022}", "b": "c"}',
    r'{"a": "{\u0022credentials\u0022:[\u0022<k>\u0022],\u0022b\u0022:\u0022c\u0022}"}',
    r'{"delta": "{\u0022secret\u0022:\u0022<k>", "a": "b"}',
    r'{"delta": "{\"secret\": [\"<k>", "a": "b"}',
    json.dumps(json.dumps(json.dumps({"password": '<k"\\>', "a": "b"}))),
    '{"result": {"action": "accept", "content": {"<a>": "<k>"}}, "id": "b"}',
    '{"result": {"content": {"<a>": "<k>"}, "action": "accept"}}',
    '{"result": {"content": [{"text": "a"}]}, "max_token": 5, "type": "token", "value": "b"}',
    r'a=b&password=<k k"k\k>&c=d',
    "%70assword=<k>&api%2Dkey=<k>&user[secret][0]=<k>&a_token%5B%5D=<k%26k>&b=c",
    r'{"body": "password=<k \"k\" k>\u0026a=b&secret=<k>\nc", "d": "e"}',
    '{"url": "http://h/?%6Bey=<k>&user%5Btoken%5D=<k>&a=b"}',
    part("name=password", "<k>"),
    part("name='user[secret]'; filename=a", "<k\nk>", "\n"),
    part("name*=UTF-8''api%5Fkey", "<k>"),
    part('name="private_key"', "<-----BEGIN\r\nk\r\n-----END\r\n-\r\nk\n\n>"),
    part('name="note"', "a"),
    "data: my secret\n\ndata: a\n\n",
]


@pytest.mark.parametrize("size", [1, 2, 3, 7, 1000])
@pytest.mark.parametrize("sample", SPELLINGS)
def test_each_spelling_of_a_secret_name_and_each_shape_of_its_value(sample, size):
    wire = re.sub("[<>]", "", sample).encode()
    expected = re.sub("<([^>]*)>", lambda secret: "*" * len(secret[1]), sample).encode()
    assert through(wire[at : at + size] for at in range(0, len(wire), size)) == expected


@pytest.mark.parametrize("size", [1, 1000])
def test_secret_numbers_are_hidden_and_stay_json(size):
    wire = b'{"private_key": [207, 0, -0.5], "password": 4096,"size": 64, "a": [{"secret": 7}, 8]}'
    shown = json.loads(through(wire[at : at + size] for at in range(0, len(wire), size)))
    assert list(shown.values()) == [[111, 1, -1.1], 1111, 64, [{"secret": 1}, 8]]
