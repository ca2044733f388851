"""dAvePi's routes for signing in and out. Logins and refreshes share one small budget for the whole agent."""

import logging
import time

from davepi_agent.core.errors import BackendError
from davepi_agent.core.storage.codec import JsonObject, encode

from ..client.http import Credential, Http, HttpResponse
from ..client.rate_limits import rate_limited
from .links import LINK_DAYS, LINK_SECONDS, Grant

log = logging.getLogger(__name__)


def claims(access_token: str) -> JsonObject:
    import jwt

    # The backend checks the signature. We only want to know whose the token is, and when it ends.
    return jwt.decode(access_token, options={"verify_signature": False})


def granted(reply: HttpResponse) -> Grant:
    """The tokens in the reply to a login or a refresh."""
    import jwt

    try:
        body, now = reply.json(), time.time()
        said = claims(body["accessToken"])
        # By its length of life, since the backend's clock may differ from ours.
        return Grant(body["accessToken"], now, now + said["exp"] - said["iat"], body["refreshToken"])
    except KeyError, TypeError, jwt.InvalidTokenError:
        raise reply.failure from None


async def exchange_for_key(http: Http, session: Grant, name: str) -> Grant:
    """Mint an API key, and end the session that minted it."""
    try:
        body = encode({"name": name, "expiresInDays": LINK_DAYS})
        reply = await http.request("POST", "/api/auth/api-keys", Credential(session.bearer), body)
        if reply.status == 429:
            raise rate_limited(reply)
        if reply.status != 201:
            raise BackendError(f"The data backend did not issue an API key (HTTP {reply.status}).")
        made, now = reply.json(), time.time()
        return Grant(made["key"], now, now + LINK_SECONDS, key_id=made["id"])
    finally:
        await revoke(http, session)


async def revoke(http: Http, grant: Grant) -> bool:
    """False if the backend did not confirm. Nobody holds the credential any more, so it can then only expire."""
    try:
        if grant.key_id:
            reply = await http.request("DELETE", f"/api/auth/api-keys/{grant.key_id}", Credential(grant.bearer))
        else:
            reply = await http.request("POST", "/auth/logout", body=encode({"refreshToken": grant.refresh_token}))
        # 401 and 404: it was dead already.
        if reply.status in (204, 401, 404):
            return True
    except BackendError:
        pass
    log.warning("The backend did not confirm that a forgotten credential is revoked", extra={"key_id": grant.key_id})
    return False
