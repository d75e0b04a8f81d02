"""A first run that compiles and downloads for equally long, against first runs that do only one of the two."""

import statistics

import lab
from benchmarks.common import cost_of, hosts, ratio
from lab.fleet import TINY, Node

TURNS = 3
SLOWED = "*.gguf"


def measure():
    (model,) = lab.models.smollm().glob("*.gguf")

    def first_run(engine, name, seconds=None):
        with hosts(1, memory="6g") as fleet:
            node = Node(fleet.names[0])
            # The lab's warm ccache would make the compile too short to tell. Now every file is preprocessed.
            node.sh("echo 'direct_mode = false' >> /etc/ccache.conf")
            if seconds:
                lab.control.fault(SLOWED, rate=model.stat().st_size // seconds, times=None)
            wall = cost_of(lambda: fleet.run("all", engine=engine, model=name, ctx_size=512)).wall
            assert not seconds or lab.control.bytes_served(SLOWED) >= model.stat().st_size
            return wall, node.engine.get("build", {}).get("seconds")

    def turn():
        compile_alone, seconds = first_run("source", TINY)
        download_alone, _none = first_run("archive", lab.models.SMOLLM, seconds)
        both, _seconds = first_run("source", lab.models.SMOLLM, seconds)
        print(f"  compile {compile_alone:.0f} s, download {download_alone:.0f} s, both {both:.0f} s", flush=True)
        return max(compile_alone, download_alone), compile_alone + seconds, both, download_alone, seconds

    turns = [turn() for _ in range(TURNS)]
    longer, in_sequence, both, download_alone, seconds = map(statistics.median, zip(*turns, strict=True))
    yield ratio("The run that downloads, against the compile itself", download_alone, seconds, "s", least=1)
    # Unless this is well above the target, a run without any overlap would meet the target too.
    yield ratio("One after the other would take", in_sequence, longer, "s", least=1.4)
    yield ratio("Wall, against the longer alone", both, longer, "s", most=1.2)
