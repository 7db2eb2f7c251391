"""Passwords as they are stored: SCRAM-SHA-256 verifiers, spelled as PostgreSQL spells them."""

import hmac
import re
import secrets
from base64 import b64decode, b64encode
from hashlib import sha256

from scramp import ScramException, ScramMechanism

from tailrace.model.errors import SqlError, SqlState

SCRAM = ScramMechanism("SCRAM-SHA-256")
_VERIFIER = re.compile(
    r"SCRAM-SHA-256\$([1-9]\d{3,5}):((?:[\w+/]{4})+(?:[\w+/]{2}==|[\w+/]{3}=)?)\$([\w+/]{43}=):([\w+/]{43}=)", re.ASCII
)


def new_verifier(password: str) -> str:
    """A client such as psql's \\password may send the verifier, and keep the password to itself."""
    if _VERIFIER.fullmatch(password):
        return password
    try:
        salt, stored_key, server_key, rounds = SCRAM.make_auth_info(password)
    except ScramException:
        raise SqlError(
            SqlState.INVALID_PARAMETER_VALUE, "a password cannot be empty or have control characters"
        ) from None
    spelled = [b64encode(each).decode() for each in (salt, stored_key, server_key)]
    return "SCRAM-SHA-256${}:{}${}:{}".format(rounds, *spelled)


def _keys_of(verifier: str) -> tuple[bytes, bytes, bytes, int]:
    parts = _VERIFIER.fullmatch(verifier)
    assert parts
    return b64decode(parts[2]), b64decode(parts[3]), b64decode(parts[4]), int(parts[1])


def matches(password: str, verifier: str) -> bool:
    salt, stored_key, _, rounds = _keys_of(verifier)
    try:
        return hmac.compare_digest(SCRAM.make_auth_info(password, rounds, salt)[1], stored_key)
    except ScramException:
        return False


class Exchange:
    """The server's side of RFC 5802. scramp's own refuses the empty user name that libpq sends.

    A message that is malformed, or a proof that is wrong, raises ValueError.
    """

    def __init__(self, verifier: str, client_first: str) -> None:
        salt, self._stored_key, self._server_key, rounds = _keys_of(verifier)
        if not (parts := re.fullmatch(r"([ny],,)(n=[^,]*,r=([!-+\--~]+)(?:,.*)?)", client_first)):
            raise ValueError
        nonce = parts[3] + secrets.token_urlsafe(18)
        self.challenge = f"r={nonce},s={b64encode(salt).decode()},i={rounds}"
        self._so_far = f"{parts[2]},{self.challenge}"
        self._echo = [f"c={b64encode(parts[1].encode()).decode()}", f"r={nonce}"]

    def finish(self, client_final: str) -> str:
        """Check the client's proof, and return the server's."""
        rest, _, proof = client_final.rpartition(",p=")
        signed = f"{self._so_far},{rest}".encode()
        signature = hmac.digest(self._stored_key, signed, "sha256")
        client_key = bytes(a ^ b for a, b in zip(b64decode(proof, validate=True), signature, strict=True))
        if rest.split(",")[:2] != self._echo or not hmac.compare_digest(sha256(client_key).digest(), self._stored_key):
            raise ValueError
        return "v=" + b64encode(hmac.digest(self._server_key, signed, "sha256")).decode()
