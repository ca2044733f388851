"""What `davepi-agent doctor` finds out about the business account."""

from davepi_agent.core.channel import Check

from ..delivery import PlatformError
from .api import CloudApi

SUBJECT = "WhatsApp account"


async def check_account(api: CloudApi) -> list[Check]:
    """Meta takes the webhook of an app that is not subscribed to the account, and then sends it nothing."""
    try:
        nodes = await api.nodes()
        ids = {node.get("entity_type"): node.get("id") for node in nodes}
        if not (account := ids.get("WABA")):
            return [Check(SUBJECT, True, "Meta did not name it, so the app's subscription was not checked.")]
        apps = await api.subscribed_apps(account)
    except PlatformError as error:
        fix = "Assign the account to the system user, and give its token whatsapp_business_management."
        return [Check(SUBJECT, False, f"{error}. {fix}")]
    # Not a failure: what blocks messages that the business starts, such as a payment problem, may not block replies.
    blocks = "".join(
        f" Meta reports: {error.get('error_description', '')} {error.get('possible_solution', '')}".rstrip()
        for node in nodes
        if node.get("can_send_message") == "BLOCKED"
        for error in node.get("errors", ())
    )
    if ids.get("APP") in apps or (apps and "APP" not in ids):
        return [Check(SUBJECT, True, f"The app is subscribed to it.{blocks}")]
    fix = f"Send POST /{account}/subscribed_apps to the Graph API, with WHATSAPP_ACCESS_TOKEN."
    return [Check(SUBJECT, False, f"The app is not subscribed to it, so no message will arrive. {fix}{blocks}")]
