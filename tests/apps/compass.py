"""A stand-in for the Compass API on loopback, and the requests that tests send to a gateway."""

import base64
import itertools
import json
import uuid

from tests.http.scripted import Scripted, whole

ADA, BOB = ("ada@example.com", 'pä:ss"wörd-of-ada'), ("bob@example.com", "password-of-bob")


def reply(body, status=200, **headers):
    return whole(json.dumps(body).encode(), status, **headers)


class Compass(Scripted):
    """`calls` has (method, target, token, JSON body) for each request.

    `logins` and `answers` are replies to give before the usual ones, in the forms that `Scripted`
    takes. `expiry` is added to each login's reply. Clearing `tokens` revokes them all.
    """

    def __init__(self):
        super().__init__(self._answer)
        self.base_url = f"{self.url}/api/v1"
        self.reset()

    def reset(self):
        self.users = dict([ADA, BOB])
        self.calls, self.logins, self.answers, self.tokens, self.expiry = [], [], [], {}, {}
        self._serial = itertools.count(1)

    @property
    def login_count(self):
        return sum(target == "/api/v1/auth/login" for _, target, _, _ in self.calls)

    def _answer(self, request):
        body = json.loads(request.body) if request.body else None
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        self.calls.append((request.method, request.target, token, body))
        if request.target == "/api/v1/auth/login":
            return self.logins.pop(0) if self.logins else self.log_in(**body)
        if token not in self.tokens:
            return reply({"detail": f"{token} is not a token"}, 401)
        return self.answers.pop(0) if self.answers else reply({"content": self.content(token)})

    def log_in(self, email, password):
        if self.users.get(email) != password:
            return reply({"detail": f"{password} is not the password"}, 401)
        token = f"access-token-{next(self._serial)}"
        self.tokens[token] = email
        return reply({"access_token": token, **self.expiry})

    def content(self, token):
        return f"Données of {self.tokens[token]}\n"


def basic(account):
    return {"Authorization": "Basic " + base64.b64encode(":".join(account).encode()).decode()}


def rpc(text="hello", metadata=None, method="message/send"):
    """The body of a send in A2A 0.3, which both gateways speak."""
    parts = [{"kind": "text", "text": text}]
    message = {"kind": "message", "role": "user", "messageId": str(uuid.uuid4()), "parts": parts}
    params = {"message": message} | ({} if metadata is None else {"metadata": metadata})
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def skill(name, **arguments):
    return {"compass": {"skill": name, "arguments": arguments}}
