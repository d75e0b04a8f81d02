from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.pace import Pace


def test_resumed_work_does_not_count_as_speed_and_a_line_changes_only_with_its_share():
    pace = Pace(iter([0, 10, 20, 400, 401]).__next__)
    said = [pace.after(done, 1000) for done in (500, 600, 610, 700, 1000)]
    assert said == [("50%", ""), *[("60%", ", about 40 s left")] * 2, ("70%", ", about 10 min left"), ("100%", "")]
