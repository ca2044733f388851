from tests.channels.contract import Contract
from tests.channels.whatsapp.harness import WhatsAppHarness


class TestWhatsApp(Contract):
    harness = WhatsAppHarness
