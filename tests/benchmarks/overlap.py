"""A first run that compiles and downloads for equally long, against first runs that do only one of the two."""

import statistics

import lab
from benchmarks.common import cost_of, hosts, ratio
from lab.fleet import TINY, Node

TURNS = 3


def measure():
    (model,) = lab.models.smollm().glob("*.gguf")

    def first_run(engine, name, seconds=None):
        with hosts(1, memory="6g") as fleet:
            node = Node(fleet.names[0])
            # The lab's warm ccache would make the compile too short to tell. Now every file is preprocessed.
            node.sh("echo 'direct_mode = false' >> /etc/ccache.conf")
            if seconds:
                lab.control.fault("*/blobs/*", rate=model.stat().st_size // seconds, times=None)
            wall = cost_of(lambda: fleet.run("all", engine=engine, model=name, ctx_size=512)).wall
            return wall, node.engine.get("build", {}).get("seconds")

    def turn():
        compile_alone, seconds = first_run("source", TINY)
        download_alone, _none = first_run("archive", lab.models.SMOLLM, seconds)
        both, _seconds = first_run("source", lab.models.SMOLLM, seconds)
        print(f"  compile {compile_alone:.0f} s, download {download_alone:.0f} s, both {both:.0f} s", flush=True)
        return max(compile_alone, download_alone), compile_alone + seconds, both

    longer, in_sequence, both = map(statistics.median, zip(*(turn() for _ in range(TURNS)), strict=True))
    # Unless this is well above the target, a run without any overlap would meet the target too.
    yield ratio("One after the other would take", in_sequence, longer, "s", least=1.4)
    yield ratio("Wall, against the longer alone", both, longer, "s", most=1.2)
