"""A real Prometheus, with the files that a run writes, reads a server through two gateways."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._contracts.router import sign
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.client_keys import Keyring
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.client_record import Known
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.monitoring import ALERTS
from lab import prometheus
from lab.common import wait_until
from lab.fleet import KEY
from lab.gateway import Gateway, route
from unit.entries import loopback_entry, save, server

MODEL = 'a & "b" ü'


class Meter(BaseHTTPRequestHandler):
    """A server that has only its sign and one metric."""

    def do_GET(self):
        address = urlsplit(self.path)
        is_right = self.headers["Authorization"] == f"Bearer {KEY}" and parse_qs(address.query).get("model") == [MODEL]
        body = b"llamacpp:requests_deferred 3\n" if is_right else sign(MODEL).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def meter():
    with ThreadingHTTPServer(("127.0.0.1", 0), Meter) as running:
        threading.Thread(target=running.serve_forever, args=(0.05,), daemon=True).start()
        yield running.server_port
        running.shutdown()


def test_two_gateways_have_their_own_series_and_a_dead_one_is_no_dead_server(tmp_path):
    with meter() as port, Gateway() as first, Gateway() as second:
        own = route(port, MODEL, keys={"alice": "alices-key"})
        gateways = [loopback_entry(name, each.load(own)) for name, each in (("g", first), ("h", second))]
        save(tmp_path, Known([server(own["node"], MODEL, [KEY])], gateways), Keyring(named={"alice": ["alices-key"]}))
        assert "SUCCESS" in prometheus.check(tmp_path / "prometheus.yml")
        with prometheus.running(tmp_path / "prometheus.yml") as url:

            def sources(query):
                found = [each["metric"] for each in prometheus.query(url, query)]
                return sorted((each["gateway"], each["node"], each["model"]) for each in found)

            def troubles():
                return [alert.name for alert in ALERTS if prometheus.query(url, alert.query)]

            expected = [(name, own["node"], MODEL) for name in "gh"]
            for query in ("llamacpp:requests_deferred == 3", "llamafleet_server_up == 1"):
                wait_until(lambda query=query: sources(query) == expected, query, 30)
            assert troubles() == []
            first.haproxy.kill()
            wait_until(lambda: len(prometheus.query(url, "up == 0")) == 2, "both scrapes through it to fail", 30)
            assert troubles() == ["LlamaGatewayDown"]
