import pytest
from scipy import stats

from modelkiln.models.monitoring.significance import JACKKNIFE_BLOCKS, SamplingError


@pytest.mark.parametrize("degrees", range(1, JACKKNIFE_BLOCKS))
def test_margins_and_p_values_are_those_of_students_t(degrees):
    error = SamplingError(2.0, degrees)
    for confidence in 0.6, 0.99, 0.9999:
        assert error.margin(confidence) == pytest.approx(2 * stats.t.ppf(confidence, degrees), rel=1e-9)
    for statistic in 0, -0.3, 5, 400:
        assert error.p_value(statistic) == pytest.approx(
            2 * stats.t.sf(abs(statistic) / 2, degrees), abs=1e-14
        )
