"""The certificate authorities that connections trust."""

import os
import ssl


def add_authorities(context: ssl.SSLContext) -> ssl.SSLContext:
    """Those in SSL_CERT_FILE and SSL_CERT_DIR, and the system's, which OpenSSL and httpx would let them replace."""
    file, folder = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    if file or folder:
        context.load_verify_locations(file or None, folder or None)
        if os.path.isfile(system := ssl.get_default_verify_paths().openssl_cafile):
            context.load_verify_locations(system)
    return context


def httpx_context() -> ssl.SSLContext:
    """Reads files, so call it in a thread."""
    import httpx2

    return add_authorities(httpx2.create_ssl_context(trust_env=False))
