"""A company's certificate authority and proxy, on loopback, in front of the other fakes."""

import asyncio
import datetime
import ipaddress
import ssl
from contextlib import suppress
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


class CompanyNetwork:
    def __init__(self, folder):
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
        name = x509.Name.from_rfc4514_string("CN=Company")
        hosts = [x509.DNSName("*.company.test"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
        day = datetime.timedelta(1)
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
            .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
            .sign(key, hashes.SHA256())
        )
        self.authority = folder / "company.pem"
        self.authority.write_bytes(certificate.public_bytes(PEM))
        plain = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (folder / "company.key").write_bytes(plain)
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(self.authority, folder / "company.key")
        # The names that the proxy was asked for.
        self.tunnels = set()
        self._ports, self._servers, self._tasks = {}, [], set()

    async def secure(self, url, name=None):
        """An https URL for a fake. With a `name`, only the proxy can reach it."""
        address = urlsplit(url)
        port = await self._listen(lambda *stream: _forward(address.port, *stream), self._tls)
        if name:
            self._ports[f"{name}.company.test"] = port
        return f"https://{f'{name}.company.test' if name else f'127.0.0.1:{port}'}{address.path}"

    async def proxy(self):
        return f"http://ann:proxy-password@127.0.0.1:{await self._listen(self._tunnel)}"

    async def close(self):
        for each in self._servers:
            each.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _listen(self, handle, tls=None):
        def accept(reader, writer):
            self._tasks.add(asyncio.create_task(handle(reader, writer)))

        self._servers.append(await asyncio.start_server(accept, "127.0.0.1", 0, ssl=tls))
        return self._servers[-1].sockets[0].getsockname()[1]

    async def _tunnel(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        host = head.split()[1].decode().partition(":")[0]
        if b"YW5uOnByb3h5LXBhc3N3b3Jk" not in head or host not in self._ports:
            writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
            return writer.close()
        self.tunnels.add(host.partition(".")[0])
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        return await _forward(self._ports[host], reader, writer)


async def _forward(port, reader, writer):
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))


async def _copy(reader, writer):
    try:
        with suppress(OSError):
            while chunk := await reader.read(65_536):
                writer.write(chunk)
    finally:
        writer.transport.abort()
