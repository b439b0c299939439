"""Sign-in for A2A servers: JWTs from an issuer, and signed cards. It needs the `auth` extra.

The client's side is `sansio.a2a.ClientCredentials`, and the client's option `card_keys`.
"""

from ..._public import publish
from ._issuer import jwt_auth
from ._keys import Key
from ._signing import card_signer

__all__ = ["Key", "card_signer", "jwt_auth"]

publish(globals())
