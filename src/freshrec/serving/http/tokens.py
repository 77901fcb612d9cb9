"""User tokens: JWTs that a site's server signs, so that a page can act as one user for a short time."""

import time
from collections.abc import Iterable
from contextlib import suppress

import jwt
from jwt.types import Options

from freshrec.core.clock import SKEW
from freshrec.core.errors import InputError
from freshrec.core.events import check_id, checked
from freshrec.core.times import format_duration

ALGORITHM = "HS256"
# `iat` is not checked, since a signer whose clock is a second ahead would have its new tokens refused.
_OPTIONS: Options = {"require": ["sub", "exp"], "verify_iat": False}


def signing_key(secret: str) -> jwt.Key:
    return jwt.Key.from_secret(secret.encode(), ALGORITHM)


class Tokens:
    """Verifies tokens against any of several secrets, so that a secret can be replaced while tokens are in use."""

    def __init__(self, secrets: Iterable[str], lifetime: float) -> None:
        self.keys, self._lifetime = list(map(signing_key, secrets)), lifetime

    def user_of(self, token: str) -> str:
        """Returns the token's user, or raises `InputError` with the reason why the token is not valid."""
        try:
            claims = self._claims(token)
        except (jwt.PyJWTError, TypeError, OverflowError, RecursionError) as error:
            raise InputError(str(error)[:200]) from None
        if int(claims["exp"]) > time.time() + self._lifetime + SKEW:
            raise InputError(f"exp: is further ahead than server.token_lifetime, {format_duration(self._lifetime)}")
        return checked(claims, "sub", check_id) or ""

    def _claims(self, token: str) -> dict:
        for key in self.keys:
            with suppress(jwt.InvalidSignatureError):
                return jwt.decode(token, key, algorithms=[ALGORITHM], options=_OPTIONS)
        raise InputError("it is not signed with any of server.token_secrets")
