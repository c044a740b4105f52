"""A moment of each target, and every case that has found a fault."""

from random import Random

import pytest
from fuzz.campaign import TARGETS, Campaign, past_faults, prepared

MUTANTS = {"streams": 150, "values": 500, "importers": 20, "references": 150, "control": 10}


@pytest.mark.filterwarnings("ignore:.*escape sequence")  # of a mutant's text
@pytest.mark.parametrize("target", TARGETS)
def test_nothing_is_found(target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with prepared(target, tmp_path) as (seeds, check):
        campaign, random = Campaign(seeds, check), Random(1)
        for case in past_faults(target):
            campaign.execute(case)
        for _ in range(MUTANTS[target]):
            campaign.try_a_mutant(random)
    assert campaign.faults == {}


def test_a_fault_is_noticed_and_its_shortest_case_kept():
    campaign = Campaign([["seed", 1]], lambda _, divisor: 1 / divisor)
    for divisor in (0.0, 0, 1):
        campaign.execute(["case", divisor])
    assert list(campaign.faults.values()) == [("'division by zero'", '["case", 0]')]
