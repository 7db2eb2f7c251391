"""Passwords as they are stored: SCRAM-SHA-256 verifiers, spelled as PostgreSQL spells them."""

import hmac
import re
from base64 import b64decode, b64encode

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
    return f"SCRAM-SHA-256${rounds}:{b64encode(salt).decode()}${b64encode(stored_key).decode()}:{b64encode(server_key).decode()}"


def keys_of(verifier: str) -> tuple[bytes, bytes, bytes, int]:
    parts = _VERIFIER.fullmatch(verifier)
    assert parts
    return b64decode(parts[2]), b64decode(parts[3]), b64decode(parts[4]), int(parts[1])


def matches(password: str, verifier: str) -> bool:
    salt, stored_key, _, rounds = keys_of(verifier)
    try:
        return hmac.compare_digest(SCRAM.make_auth_info(password, rounds, salt)[1], stored_key)
    except ScramException:
        return False
