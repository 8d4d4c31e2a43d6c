"""The catalog's entry for series in time."""

from pydantic import Field

from modelkiln.models.artifact.series import Fill
from modelkiln.models.catalog.base import Algorithm, Size

MAX_HORIZON = 2000


class Forecast(Algorithm):
    """The next values of one series or many: `order_by` is the time, and `group_by` names the series.

    Backtests choose a mix of smoothing, Theta, seasonal methods and models that learn from all series.
    """

    name = "forecast"
    tasks = ("forecasting",)
    operations = ("forecast",)
    trainer = "modelkiln.training.forecasting.job:train"

    horizon: int | None = Field(None, ge=1, le=MAX_HORIZON)
    """The most steps that it will forecast. Left out, a season of 4 to 48 steps, or else 12."""
    known: list[str] = Field([], max_length=100)
    """The columns that are known ahead, such as a price or a holiday. `/forecast` then needs `future`."""
    season: int | None = Field(None, ge=1, le=10_080)
    """The steps after which the pattern repeats, or 1 for none. Left out, it is found from the times."""
    fill: Fill | None = None
    """What a time without a row gets. Left out, `zero` for a list of small counts, or else `interpolate`."""

    def memory(self, size: Size) -> int:
        return size.rows * (250 + 40 * size.features)
