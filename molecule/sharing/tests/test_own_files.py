import os

from lab.fleet import fresh_model

PAIR = "lab-x,lab-y"


def test_a_replaced_file_spreads_and_its_only_copy_is_kept(fleet, nodes, tmp_path):
    original, checksums = tmp_path / "fresh-F16.gguf", []
    for _version in range(2):
        checksums.append(fresh_model(tmp_path, mebibytes=4)[1])
        run = fleet.run(PAIR, model=os.path.relpath(original, fleet.inventories[1].parent)).succeeded()
        assert [node.sh(f"sha256sum {node.release}/model/*").split()[0] for node in nodes[:2]] == checksums[-1:] * 2
        assert (" from lab-x (" in run.text, "could not copy" in run.text) == (True, False)
    original.unlink()
    fleet.run(PAIR).succeeded()
    listed = fleet.run("lab-y", "--check", playbook="uninstall.yml", remove_models=True).succeeded().text
    assert [checksum in listed.partition("THE ONLY COPY")[2] for checksum in checksums] == [True, True]
    fleet.run(PAIR, remove_only_copies=True).succeeded()
    stored = nodes[1].sh("ls /var/lib/llamafleet/models").split()
    assert [checksum in stored for checksum in checksums] == [False, True]  # a rollback needs the second
