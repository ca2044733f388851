"""The WHATSAPP_* variables."""

import re
from typing import Annotated

from pydantic import AfterValidator, SecretStr, StringConstraints

from davepi_agent.core.errors import ConfigError
from davepi_agent.core.settings import BaseUrl, CommaList, EnvSettings, Port

# Where WhatsApp's id may differ from the number that people dial, as (country code, rest, the digit between them):
# Argentina's mobile 9, Mexico's former mobile 1, and the ninth digit that Brazil's older accounts lack.
_OPTIONAL_DIGITS = (("54", r"[1-3]\d{9}", "9"), ("52", r"[2-9]\d{9}", "1"), (r"55\d\d", r"[6-9]\d{7}", "9"))


def as_id(person: str) -> str:
    """`+1 (555) 010-0100` as WhatsApp writes it. The id of someone who shows only a username is left alone."""
    is_number = re.fullmatch(r"\+?[\d ().-]+", person)
    return re.sub(r"\(0\)|\D", "", person).removeprefix("00") if is_number else person


def _ids_of(person: str) -> tuple[str, ...]:
    digits = as_id(person)
    if re.fullmatch(r"0\d+|\d{16,}|.*\+.*", digits):
        raise ValueError("write each number with its country code, as in +4915112345678, and put commas between them")
    for start, rest, digit in _OPTIONAL_DIGITS:
        if found := re.fullmatch(f"({start}){digit}?({rest})", digits):
            return found[1] + found[2], found[1] + digit + found[2]
    return (digits,)


def _all_ids(people: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(each for person in people for each in _ids_of(person))


class WhatsAppSettings(EnvSettings):
    whatsapp_access_token: SecretStr | None = None
    whatsapp_phone_number_id: Annotated[str, StringConstraints(pattern=r"^\d+$")] | None = None
    whatsapp_app_secret: SecretStr | None = None
    whatsapp_verify_token: SecretStr | None = None
    # Meta must be able to reach it, and every notification is signed.
    whatsapp_host: str = "0.0.0.0"
    whatsapp_port: Port = 5062
    whatsapp_api_url: BaseUrl = "https://graph.facebook.com"
    whatsapp_allowed_users: Annotated[CommaList, AfterValidator(_all_ids)] = ()

    def webhook_secrets(self) -> tuple[bytes, bytes]:
        """The app secret and the verify token. Posting needs neither."""
        if not self.whatsapp_app_secret:
            raise ConfigError("WhatsApp needs WHATSAPP_APP_SECRET, from the Meta app's basic settings.")
        if not self.whatsapp_verify_token:
            raise ConfigError("WhatsApp needs WHATSAPP_VERIFY_TOKEN: any random text, also entered in Meta's form.")
        return (
            self.whatsapp_app_secret.get_secret_value().encode(),
            self.whatsapp_verify_token.get_secret_value().encode(),
        )
