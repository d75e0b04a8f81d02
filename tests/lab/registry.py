"""A real Docker registry, with images shaped like upstream's and NVIDIA's."""

import http.client
import json
import subprocess
import tempfile
from pathlib import Path

from lab import images
from lab.common import ADDRESS, CACHE, LANE, cached, fingerprint, locked, podman, say, sh
from lab.web import Handler

# Hosts reach the registry through RegistryHandler, which adds the log and the faults.
BACKEND = (ADDRESS, 5001)
STORE = CACHE / "registry"
LIBRARIES = "libgomp1,libssl3,libstdc++6,curl"
RECIPES = {
    "server": """
        COPY . /app
        WORKDIR /app
        ENV LLAMA_ARG_HOST=0.0.0.0 LLAMA_ARG_PORT=8080
        HEALTHCHECK CMD ["curl", "-f", "http://localhost:8080/health"]
        ENTRYPOINT ["/app/llama-server"]
    """,
    "jetson": """
        COPY . /usr/local/bin
        ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
        CMD ["/bin/bash"]
    """,
}


def program():
    """Debian's registry, unpacked into the cache: installing it would start a service on this machine."""

    def unpack(folder):
        sh("apt-get", "download", "docker-registry", cwd=folder)
        sh("dpkg-deb", "--extract", *folder.glob("*.deb"), folder)

    return cached("downloads/docker-registry", unpack) / "usr/bin/docker-registry"


def start():
    STORE.mkdir(exist_ok=True)
    settings = {
        "version": "0.1",
        "log": {"level": "error", "accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": str(STORE)}},
        "http": {"addr": "{}:{}".format(*BACKEND), "secret": "lab"},
    }
    config = STORE / f"config{LANE}.yml"
    config.write_text(json.dumps(settings))
    return subprocess.Popen([program(), "serve", config])


@locked(STORE)
def publish(engine):
    """Push llama.cpp:server and llama.cpp:jetson, made from this engine folder, unless they are there."""
    stamp = STORE / "published"
    key = fingerprint(LIBRARIES, RECIPES, *sorted(engine.iterdir()))
    if stamp.exists() and stamp.read_text() == key:
        return
    base = images.bootstrap("runtime", fingerprint(LIBRARIES), "--variant=essential", f"--include={LIBRARIES}")
    for tag, recipe in RECIPES.items():
        say(f"pushing llama.cpp:{tag}")
        image = f"{images.REPOSITORY}:{tag}"
        with tempfile.TemporaryDirectory() as folder:
            containerfile = Path(folder, "Containerfile")
            containerfile.write_text(f"FROM {base}\n{recipe}")
            # Only Docker's own format has health checks.
            podman("build", "--format=docker", "--layers=false", f"--file={containerfile}", f"--tag={image}", engine)
        podman("push", "--tls-verify=false", "--format=v2s2", image, "{}:{}/llama.cpp:{}".format(*BACKEND, tag))
    stamp.write_text(key)


class RegistryHandler(Handler):
    def respond(self):
        backend = http.client.HTTPConnection(*BACKEND, timeout=60)
        try:
            backend.putrequest(self.command, self.path, skip_host=True, skip_accept_encoding=True)
            for name, value in self.headers.items():  # one by one, since Accept comes many times
                backend.putheader(name, value)
            backend.endheaders(self.body)
            response = backend.getresponse()
            headers = {name: value for name, value in response.getheaders() if name not in {"Date", "Connection"}}
            self.send(response.status, response, int(headers.get("Content-Length", 0)), headers)
        finally:
            backend.close()
