"""Text that stays text in Markdown."""

import re

from .tables import clip

MAX_WIDTH = 1000
# Open WebUI shows entities as they are, and reads \[ to \] as a formula. A ] alone is no markup.
_MARKUP = re.compile(r"[\\`*\[<~|]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|\$(?=.*\$)|^[#>]|^[-+](?= )")


def escaped(text: str) -> str:
    """`text` on one line, with nothing that a renderer takes for markup."""
    return _MARKUP.sub(r"\\\g<0>", clip(text, MAX_WIDTH))
