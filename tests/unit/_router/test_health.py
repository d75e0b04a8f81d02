import asyncio
import threading

from ansible_collections.llamafleet.llamacpp.plugins._router import health
from ansible_collections.llamafleet.llamacpp.plugins._router.fleet import Server
from ansible_collections.llamafleet.llamacpp.plugins._router.upstream import Upstream
from lab.gateway import route
from lab.puppet import Puppet


def test_a_slow_name_server_does_not_keep_a_server_from_returning(monkeypatch):
    answers = threading.Event()
    monkeypatch.setattr("socket.getaddrinfo", lambda *_: answers.wait(30) and [(0, 0, 0, "", ("127.0.0.2", 0))])

    async def check(server):
        upstream = Upstream()
        await asyncio.gather(*health.Health(upstream, lambda: None).start_checks([server]))
        assert (server.status, server.address) == ("UP", "127.0.0.1")
        answers.set()
        await asyncio.wait_for(moved(server), 30)
        await upstream.session.close()

    async def moved(server):
        while server.address != "127.0.0.2":
            await asyncio.sleep(0.01)

    with Puppet() as puppet:
        asyncio.run(check(Server(route(puppet.port), address="127.0.0.1")))
