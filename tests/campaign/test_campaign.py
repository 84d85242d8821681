import pytest

from . import campaign


@pytest.mark.campaign
@pytest.mark.timeout(300)
def test_a_short_campaign_breaks_no_promise(tmp_path):
    campaign.run("single", seed=1, seconds=30, directory=tmp_path)
    checker = campaign.check(tmp_path)
    assert not checker.violations, campaign.summary(checker)
    assert checker.holds.total() > 1000 and len(checker.conditions.faults) >= 5, campaign.summary(checker)
