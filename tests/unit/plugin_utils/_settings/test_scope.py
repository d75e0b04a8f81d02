import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._settings.scope import ALL_ROLES, scope_of_tags

ALWAYS = ["always"]


@pytest.mark.parametrize(
    ("run", "skip", "inherited", "roles"),
    [
        (["all"], [], ALWAYS, ALL_ROLES),
        (["model"], [], ALWAYS, {"model"}),
        (["build", "tuning"], [], ALWAYS, {"prerequisites", "build", "tuning"}),
        (["service"], [], ALWAYS, ALL_ROLES - {"tuning"}),
        (["gateway"], [], ALWAYS, {"gateway"}),
        (["all"], ["service"], ALWAYS, ALL_ROLES - {"service"}),
        (["all"], ["build", "gateway"], ALWAYS, ALL_ROLES - {"build", "gateway"}),
        (["the-users-own"], [], ALWAYS, set()),
        (["always"], [], ALWAYS, set()),
        (["on-the-import"], [], [*ALWAYS, "on-the-import"], ALL_ROLES),
    ],
)
def test_tags_choose_roles_with_what_they_need(run, skip, inherited, roles):
    assert scope_of_tags(run, skip, inherited).roles == roles
