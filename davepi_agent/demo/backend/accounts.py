"""Users and their credentials: access tokens, single-use refresh tokens, API keys and client ids."""

import secrets
import time
from dataclasses import dataclass, field

import jwt

from .errors import ApiError, Json


@dataclass(frozen=True)
class User:
    id: str
    email: str
    password: str = field(repr=False)
    first_name: str
    last_name: str
    roles: tuple[str, ...] = ("user",)

    def profile(self) -> Json:
        names = {"first_name": self.first_name, "last_name": self.last_name}
        return {"_id": self.id, **names, "email": self.email, "roles": self.roles}


@dataclass(frozen=True)
class Principal:
    id: str
    roles: tuple[str, ...]
    key_id: str | None = None
    scopes: tuple[str, ...] = ("read", "write")


class Accounts:
    def __init__(self) -> None:
        self._secret = jwt.Key.load(secrets.token_hex(32), "HS256")
        self._users: dict[str, User] = {}
        self._keys: dict[str, Principal] = {}
        self._refresh_owners: dict[str, User] = {}
        self._unspent: dict[str, set[str]] = {}

    def add(self, user: User) -> User:
        if user.email in self._users:
            raise ApiError("CONFLICT", "User Already Exists. Please Login")
        self._users[user.email] = user
        self._unspent[user.id] = set()
        return user

    def check_password(self, email: str, password: str) -> User:
        user = self._users.get(email.lower())
        if user is None or user.password != password:
            raise ApiError("VALIDATION", "Invalid Credentials")
        return user

    def issue_tokens(self, user: User, access_ttl: float) -> Json:
        now = int(time.time())
        claims = {
            "user_id": user.id,
            "email": user.email,
            "roles": user.roles,
            "iat": now,
            "exp": int(now + access_ttl),
        }
        refresh = secrets.token_hex(48)
        self._refresh_owners[refresh] = user
        self._unspent[user.id].add(refresh)
        return {"accessToken": jwt.encode(claims, self._secret, "HS256"), "refreshToken": refresh}

    def spend(self, refresh: str) -> User:
        """Use up a refresh token. A second use ends every login of its user."""
        user = self._refresh_owners.get(refresh)
        if user is None:
            raise ApiError("UNAUTHORIZED", "Invalid refresh token")
        if refresh not in self._unspent[user.id]:
            self._unspent[user.id].clear()
            raise ApiError("UNAUTHORIZED", "Refresh token reuse detected")
        self.log_out(refresh)
        return user

    def log_out(self, refresh: str) -> None:
        if user := self._refresh_owners.get(refresh):
            self._unspent[user.id].discard(refresh)

    def issue_key(self, caller: Principal) -> str:
        key = f"dpk_{secrets.token_hex(48)}"
        self._keys[key] = caller
        return key

    def revoke_key(self, user_id: str, key_id: str) -> None:
        key = next((key for key, c in self._keys.items() if (c.id, c.key_id) == (user_id, key_id)), None)
        if key is None:
            raise ApiError("NOT_FOUND", "API key not found")
        del self._keys[key]

    def authenticate(self, authorization: str) -> Principal:
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer" or not token:
            raise ApiError("FORBIDDEN", "A token is required for authentication")
        if token.startswith("dpk_"):
            if token not in self._keys:
                raise ApiError("UNAUTHORIZED", "Invalid API key")
            return self._keys[token]
        try:
            claims = jwt.decode(token, self._secret, ["HS256"])
        except jwt.InvalidTokenError:
            raise ApiError("UNAUTHORIZED", "Invalid Token") from None
        return Principal(claims["user_id"], tuple(claims["roles"]))
