"""The fleet of the promises scenario, changed through its inventory as a user would."""

import contextlib
import json
import subprocess

from lab.clients import chat, client_of, loses_no_request
from lab.fleet import KEY, Fleet, Node

SECOND_KEY = "second-key-0123456789"
USUAL = {"smol": KEY, "second": SECOND_KEY}
BAD = "--override-kv llama.block_count=int:99"  # it passes every check, and fails at load


class Site:
    def __init__(self, folder):
        self.folder, self._fleet = folder, Fleet("promises")
        self.gateway = Node("lab-c", port=8000)

    def start(self, *flags, limit="all", a=None, b=None, c=None, **everywhere):
        """`a`, `b` and `c` are each host's llama_* settings, without the prefix."""
        own = {"lab-a": a or {}, "lab-b": b or {}, "lab-c": c or {}}
        hosts = {host: {f"llama_{name}": value for name, value in x.items()} for host, x in own.items()}
        (self.folder / "hosts.json").write_text(json.dumps({"all": {"hosts": hosts}}))
        everywhere.setdefault("output_dir", str(self.folder / "output"))
        return self._fleet.start(limit, f"--inventory={self.folder / 'hosts.json'}", *flags, **everywhere)

    def run(self, *flags, **how):
        return self.start(*flags, **how).finish()

    def reset(self):
        self.run(force=True, replace_keys=True, remove_instances=True, serial="100%").succeeded()

    def serves(self, models=USUAL):
        """Require that the gateway lists to each key exactly its models, and that each answers."""
        for model, key in models.items():
            client = client_of("lab-c", key=key)
            assert {each.id for each in client.models.list()} == {name for name in models if models[name] == key}
            assert chat(client, model=model).model == model

    def loses_no_request(self, model, key=KEY, workers=3, **how):
        """There are more clients than slots, so that there is a queue."""
        return loses_no_request(client_of("lab-c", key=key), model, workers, **how)


@contextlib.contextmanager
def without_ssh(node):
    node.sh("systemctl stop ssh; pkill -x sshd || true")
    try:
        yield
    finally:
        node.sh("systemctl start ssh")


def certificate(folder, days, name="fleet.example"):
    """Settings for a pair that expires in `days`, which may be negative."""
    cert, key, request = (str(folder / f"{days}.{kind}") for kind in ("crt", "key", "csr"))
    for command in (
        ["req", "-new", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}", "-keyout", key, "-out", request],
        ["x509", "-req", "-in", request, "-signkey", key, "-days", str(days), "-out", cert],
    ):
        subprocess.run(["openssl", *command], check=True, capture_output=True)
    return {"tls_cert": cert, "tls_key": key}
