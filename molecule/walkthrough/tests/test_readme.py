import lab
from lab import pages
from lab.clients import chat, client_of
from lab.fleet import Node

BOARDS = ["lab-orin-01", "lab-orin-02"]


def test_the_readme_serves_a_fleet(reader):
    page = pages.read("README.md")
    (run,) = reader.follow(page.pop("Serve a fleet"))

    key = (reader.clone / ".credentials/api_key").read_text().strip()
    assert key not in run.output
    assert "curl http://lab-orin-01:8080/v1/" in run.text
    for name in BOARDS:
        client = client_of(name, 8080, key)
        (model,) = client.models.list()
        assert chat(client, model=model.id).usage.completion_tokens == 8
    assert sorted("taken_from" in Node(name).engine for name in BOARDS) == [False, True]
    assert len([request for request in lab.control.requests("*.gguf", "cdn") if not request.range]) == 1

    # The only other commands start the lab, so they cannot run inside it.
    others = [line.partition("#")[0].strip() for blocks in page.values() for block in blocks for line in block.lines]
    assert others == ["make demo", "make test"]
