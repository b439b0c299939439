"""Keys in the forms that people have them, and the algorithms that each may be used with."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

Key: TypeAlias = str | bytes | Mapping[str, Any]
"""A key as PEM, or as a JWK. Where several keys may be given, a JWK set is one too."""

_RSA = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
_BY_CURVE = {
    "secp256r1": "ES256",
    "secp384r1": "ES384",
    "secp521r1": "ES512",
    "secp256k1": "ES256K",
}


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(f"{error}; install it with: pip install 'sansio[auth]'") from error


class Loaded(NamedTuple):
    """The key's own type says which algorithms are allowed, so a peer cannot choose a weak one."""

    id: str | None
    key: Any
    algorithms: tuple[str, ...]

    def public(self) -> Any:
        return self.key.public_key() if hasattr(self.key, "private_bytes") else self.key


def load(key: Key) -> Loaded:
    """Raise ValueError for anything that is not a key for signatures."""
    jwt, pem = library("jwt"), library("cryptography.hazmat.primitives.serialization")
    about: Mapping[str, Any] = key if isinstance(key, Mapping) else {}
    try:
        if isinstance(key, Mapping):
            loaded = jwt.PyJWK(dict(key)).key
        elif b"PRIVATE KEY" in (data := key.encode() if isinstance(key, str) else key):
            loaded = pem.load_pem_private_key(data, None)
        else:
            loaded = pem.load_pem_public_key(data)
    except (jwt.PyJWTError, ValueError, TypeError, KeyError):  # Their text may quote the key.
        raise ValueError("a key is a JWK, or PEM that has no passphrase") from None
    algorithms: tuple[str, ...]
    if isinstance(loaded, bytes):
        algorithms = ("HS256", "HS384", "HS512")
    elif hasattr(loaded, "curve"):
        algorithms = (_BY_CURVE.get(loaded.curve.name, ""),)
    else:
        algorithms = _RSA if hasattr(loaded, "key_size") else ("EdDSA",)
    return Loaded(about.get("kid"), loaded, (about["alg"],) if about.get("alg") else algorithms)


def load_all(keys: Key | Iterable[Key]) -> list[Loaded]:
    if isinstance(keys, Mapping) and "keys" in keys:
        keys = [key for key in keys["keys"] if key.get("use", "sig") == "sig"]
    loaded = list(map(load, [keys] if isinstance(keys, str | bytes | Mapping) else keys))
    if not loaded:
        raise ValueError("there is no key to check signatures with")
    return loaded


def has_signed(key: Loaded, token: str) -> bool:
    """Whether the key made the signature of this compact JWS."""
    jwt = library("jwt")
    try:
        jwt.PyJWS().decode(token, key.public(), list(key.algorithms))
    except (jwt.PyJWTError, ValueError, TypeError, RecursionError):
        return False
    return True
