"""The campaign itself, and checks that it can tell a wrong answer from a right one."""

import pytest

from tests.campaign import groups, outcomes, report
from tests.campaign.solvers import SOLVERS
from tests.public_matrices import needs_matrices


def test_there_are_enough_systems_without_the_public_ones():
    assert sum(group.count * len(group.families) for group in groups.SEEDED) >= 100_000


@pytest.mark.slow
@pytest.mark.parametrize(
    "group",
    [*groups.SEEDED, *(pytest.param(group, marks=needs_matrices) for group in groups.PUBLIC)],
    ids=str,
)
def test_what_is_ok_is_accurate(group):
    found = list(outcomes.run(group, SOLVERS))
    print(report.table(found, lambda outcome: outcome.solver.name))
    assert found
    assert not report.offenders(found), "\n".join(report.offenders(found))
