"""Typed settings from a dict of variables, read as the planner reads them."""

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.reader import Reader

MINIMAL = {"llama_model": "lab/tiny-GGUF:F16", "llama_api_key": "a-key"}


def read(variables, environment=None, files=None):
    """The settings and their Reader, for exactly these variables. `files` maps the controller's paths to texts."""

    def read_file(path):
        if path not in (files or {}):
            raise FleetError(f"{path} is missing")
        return files[path]

    reader = Reader(environment or {}, read_file)
    return reader.node(variables), reader


def messages(reader):
    return [mistake.message for mistake in reader.mistakes]


def problems(variables):
    """What is wrong with these variables, on top of a model and a key."""
    return messages(read(MINIMAL | variables)[1])


def settings(variables=None):
    """The node's settings for these variables, on top of a model and a key. They must hold no mistake."""
    node, reader = read(MINIMAL | (variables or {}))
    assert reader.mistakes == []
    return node


def server(variables=None):
    """The settings of the only instance."""
    (only,) = settings(variables).instances
    return only
