"""A first run that compiles and downloads for equally long, against first runs that do only one of the two."""

import lab
from benchmarks.common import Figure, cost_of, hosts, ratio
from lab.fleet import TINY, Node


def measure():
    (model,) = lab.models.smollm().glob("*.gguf")

    def first_run(engine, name, seconds=None):
        with hosts(1, memory="6g") as fleet:
            if seconds:
                lab.control.fault("*/blobs/*", rate=model.stat().st_size // seconds, times=None)
            wall = cost_of(lambda: fleet.run("all", engine=engine, model=name, ctx_size=512)).wall
            return wall, Node(fleet.names[0]).engine.get("build", {}).get("seconds")

    compile_alone, seconds = first_run("source", TINY)
    download_alone, _none = first_run("archive", lab.models.SMOLLM, seconds)
    both, _seconds = first_run("source", lab.models.SMOLLM, seconds)
    yield Figure(
        "Seconds of the compile, with the lab's warm ccache", seconds, f"{download_alone:.0f} s to download alone"
    )
    yield ratio("Wall, against the longer alone", both, max(compile_alone, download_alone), "s", most=1.2)
