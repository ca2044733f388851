import asyncio

from davepi_agent.channels import listening
from tests.fakes.llm import say


async def test_a_burst_is_read_in_turns_and_every_request_arrives_whole(serve, llm, monkeypatch):
    monkeypatch.setattr(listening, "READS_PER_PASS", 1)
    client = await serve()
    llm.responder = lambda request: say(request.user_text.split()[-1])
    opened = [await asyncio.open_connection("127.0.0.1", int(client.url.rpartition(":")[2])) for _ in range(20)]
    head = b"POST /chat HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: 34\r\n\r\n"
    letters = b"abcdefghijklmnopqrst"
    requests = [head + b'{"message": "%c", "stream": false }' % letter for letter in letters]
    # Most of the second pieces arrive while the first is still held.
    for piece in (slice(-9), slice(-9, None)):
        for (_, writer), request in zip(opened, requests, strict=True):
            writer.write(request[piece])
        for _ in range(3):
            await asyncio.sleep(0)
    for (reader, writer), letter in zip(opened, letters, strict=True):
        assert b'{"text":"%c"' % letter in await reader.read()
        writer.close()
