"""The gateway's token cache, on a clock that the test moves."""

import pytest

from sansio.runtimes.apps.gateway import Settings
from sansio.runtimes.apps.gateway._tokens import TokenCache
from tests.harness import only

pytestmark = only("asyncio", "trio")
START = 1_800_000_000  # 2027-01-15T08:00:00Z


class Upstream:
    def __init__(self, **settings):
        self.now, self.logins, self.reply, self.gate = START, [], {}, None
        self.passwords = dict.fromkeys("abc", "right")
        self.cache = TokenCache(self._log_in, Settings(**settings), lambda: self.now)
        self.get = self.cache.get

    async def _log_in(self, user, password):
        self.logins.append(user)
        if self.gate:
            await self.gate.wait()
        if self.passwords[user] != password:
            raise PermissionError
        return {"access_token": "the same each time", **self.reply}


@pytest.mark.parametrize(
    ("reply", "life"),
    [
        ({}, 840),
        ({"expires_in": 100}, 40),
        ({"expires_in": "100"}, 40),
        ({"expires_in": 30}, 1),
        ({"expires_at": START - 5}, 1),
        ({"expires_at": START + 200.5, "expires_in": 100}, 140.5),
        ({"expires_at": "2027-01-15T08:05:00Z"}, 240),
        ({"expires_at": "2027-01-15T08:05:00"}, 240),
        ({"expires_at": "2027-01-15T10:05:00+02:00"}, 240),
        ({"expires_at": "soon", "expires_in": 100}, 40),
        ({"expires_at": None, "expires_in": True}, 840),
        ({"expires_at": "inf", "expires_in": 10**400}, 840),
        ({"expires_at": [], "expires_in": 0}, 840),
    ],
)
async def test_expiry(rt, reply, life):
    upstream = Upstream()
    upstream.reply = reply
    token = await upstream.get("a", "right")
    upstream.now = START + life - 0.1
    assert await upstream.get("a", "right") is token
    upstream.now = START + life
    assert await upstream.get("a", "right") is not token


async def test_only_the_password_that_earned_a_token_gets_it(rt):
    upstream = Upstream()
    token = await upstream.get("a", "right")
    with pytest.raises(PermissionError):
        await upstream.get("a", "wrong")
    assert await upstream.get("a", "right") is token
    upstream.passwords["a"] = "new"
    await upstream.get("a", "new")
    with pytest.raises(PermissionError):
        await upstream.get("a", "right")
    assert not upstream.cache._logins
    assert "same" not in repr(token)


async def test_an_expired_token_goes_first_and_then_the_least_recently_used(rt):
    upstream = Upstream(token_cache_max_entries=2)
    for user in "abaca":
        await upstream.get(user, "right")
    upstream.reply = {"expires_in": 70}
    await upstream.get("b", "right")
    upstream.now += 10
    for user in "ca":
        await upstream.get(user, "right")
    assert "".join(upstream.logins) == "abcbc"


async def crowd(rt, upstream, passwords, **options):
    """Start a request for each password, and return once all of them are waiting."""
    upstream.gate, started = rt.event(), []

    async def request(password):
        started.append(password)
        try:
            return await upstream.get("a", password, **options)
        except PermissionError:
            return None

    tasks = []
    for password in passwords:
        tasks.append(rt.spawn(request, password))
        await rt.until(lambda: len(started) == len(tasks))
    return tasks


async def test_concurrent_requests_share_a_login_only_with_the_same_password(rt):
    upstream = Upstream()
    tasks = await crowd(rt, upstream, ["right", "wrong"] * 3)
    upstream.gate.set()
    assert [bool(await task) for task in tasks] == [True, False] * 3
    assert len(upstream.logins) == 2


async def test_a_refused_token_is_replaced_once(rt):
    upstream = Upstream()
    old = await upstream.get("a", "right")
    tasks = await crowd(rt, upstream, ["right"] * 3, refused=old)
    upstream.gate.set()
    (new,) = {await task for task in tasks}
    assert await upstream.get("a", "right", refused=old) is new is not old
    assert len(upstream.logins) == 2


async def test_a_cancelled_login_is_taken_over(rt):
    upstream = Upstream()
    first, *others = await crowd(rt, upstream, ["right"] * 3)
    first.cancel()
    await first
    upstream.gate.set()
    assert all([await task for task in others])
    assert len(upstream.logins) == 2
