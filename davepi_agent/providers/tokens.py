"""Tokens, estimated from bytes."""

import re

BYTES_PER_TOKEN = 4
# About what a model makes of an image at the size that is sent. A PDF counts the same, for want of its pages.
TOKENS_PER_FILE = 1600
_FILE = re.compile(rb'(?:;base64,|"data":")[A-Za-z0-9+/=]+')


def likely_tokens(body: bytes) -> int:
    text, files = _without_files(body)
    return len(text) // BYTES_PER_TOKEN + files * TOKENS_PER_FILE


def most_tokens(body: bytes) -> int:
    """On the high side. Many tokenizers spend a token on each digit, and records are full of ids and amounts."""
    text, files = _without_files(body)
    others = len(text.translate(None, b"0123456789"))
    return len(text) - others + others // 3 + files * TOKENS_PER_FILE


def _without_files(body: bytes) -> tuple[bytes, int]:
    """And how many there were. Most requests have none, which a plain search shows far sooner than the pattern."""
    return _FILE.subn(b"", body) if b";base64," in body or b'"data":"' in body else (body, 0)
