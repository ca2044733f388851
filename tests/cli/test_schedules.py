import re

from tests.schedules.personal import Hand, find, use


async def test_the_operator_sees_and_stops_what_people_made(command, make_app, llm, monkeypatch):
    Hand(monkeypatch)
    app = await make_app("http", store_url="file:s.json")
    await use(app, llm, "schedule_task", args={"name": "Digest\x1b[2J", "cron": "0 9 * * 1", "prompt": "Sum up."})
    _, listed, _ = await command("schedule", "list", store_url="file:s.json")
    found = re.match(r'(\w+): task "Digest \[2J" of http:local, active.*Monday.*Sum up.*09:00  next', listed, re.DOTALL)
    assert (await command("schedule", "stop", found[1], store_url="file:s.json"))[0] == 0
    assert (await find(app, "Digest\x1b[2J")).state == "stopped"
