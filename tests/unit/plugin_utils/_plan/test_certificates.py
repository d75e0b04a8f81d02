import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.certificates import (
    Certificate,
    check_certificate,
)
from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._plan.draft import Draft

GOOD = Certificate(1, "2030-01-01", 30, True, ["orin.example"], True)
EXPIRED = GOOD._replace(serial=2, days_left=-1)


@pytest.mark.parametrize(
    ("wanted", "running", "problem", "warning"),
    [
        (GOOD, EXPIRED, "", ""),
        (EXPIRED, GOOD, "expired on 2030-01-01", ""),
        (GOOD._replace(has_begun=False), None, "not valid yet", ""),
        (EXPIRED, EXPIRED, "", "expired on 2030-01-01"),
        (GOOD._replace(days_left=29), GOOD, "", "expires on 2030-01-01"),
        (GOOD._replace(covers_host=False), GOOD, "", "is for orin.example, and not for 192.0.2.7"),
    ],
)
def test_only_a_new_certificate_that_is_invalid_is_refused(wanted, running, problem, warning):
    plan = Draft()
    check_certificate(plan, "the gateway", "192.0.2.7", wanted, running)
    assert [problem in each for each in plan.problems] == [True] * bool(problem)
    assert [warning in each for each in plan.warnings] == [True] * bool(warning)
