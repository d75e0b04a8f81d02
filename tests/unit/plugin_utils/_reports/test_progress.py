from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.sizes import MIB
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._system.jobs import transfer_reporter
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._reports.progress import ProgressLines


def shown_at(reports, is_complete=False):
    lines = ProgressLines(is_complete)
    return [second for second, text in reports if lines.is_due(text, second)]


def download(seconds):
    """What a node reports in each second."""
    texts = []
    report = transfer_reporter(texts.append, "model.gguf")
    for second in range(seconds):
        report(second * MIB, seconds * MIB, 0)
    return list(enumerate(texts))


def test_a_download_shows_its_start_and_then_a_line_after_pauses_that_double():
    assert shown_at(download(60)) == [0, 15, 45]
    assert shown_at(download(600)) == [0, 30, 60, 120, 240, 360, 480]


def test_a_verbose_run_shows_each_new_figure():
    assert shown_at(download(60), is_complete=True) == list(range(0, 60, 3))


def test_a_new_stage_is_shown_at_once():
    texts = [
        "configuring",
        "compiling, 4 at a time: 0%",
        "compiling, 4 at a time: 5%, about 20 min left",
        "fetching a.gguf: 10% of 1.2 GiB",
        "fetching a.gguf: 10% of 1.2 GiB; waiting 30 s, as the server asks",
        "fetching b.gguf: 0% of 3 MiB",
    ]
    assert shown_at(enumerate(texts)) == [0, 1, 3, 4, 5]
