"""What the first install left, before other tests give compilers to nodes that had none."""


def test_one_node_has_compiled_and_the_others_have_no_compiler(nodes):
    (builder,) = [node for node in nodes if "taken_from" not in node.engine]
    for node in nodes:
        assert node.answers()
        assert bool(node.sh("command -v g++ cmake git || true")) == (node is builder)
        assert node.engine.get("taken_from", builder.name) == builder.name
        assert node.sh("systemctl list-units --no-legend 'llamafleet-job-offer-*'") == ""
