"""How far a model's test figures are above those of one answer for all rows."""

import math
from typing import NamedTuple

from modelkiln.models.artifact.manifest import Metrics

LUCK = 1.645  # standard errors: chance stays below this 19 times in 20
STRONG = 0.7  # a skill that counts even on a handful of rows


class Skill(NamedTuple):
    value: float
    """0 for answers that are unrelated to the target, and 1 for perfect ones."""
    error: float
    """The standard error of the value, for unrelated answers."""

    @property
    def beats_baseline(self) -> bool:
        return self.value >= min(LUCK * self.error, STRONG)


def skill_of(metrics: Metrics) -> Skill | None:
    """The Gini coefficient of a classifier, or the correlation that a regression's error implies.

    It goes by ranks and not by labels, since a model can find a rare class well and yet never name it.
    None where the test rows cannot tell: there are none, or all are alike.
    """
    test, baseline = metrics.test, metrics.baseline
    if not test or not baseline:
        return None
    rows = test["rows"]
    if "rmse" in test:
        if not baseline["rmse"]:
            return None
        unexplained = min(test["rmse"] / baseline["rmse"], 1) ** 2
        return Skill(math.sqrt(1 - unexplained), 1 / math.sqrt(rows))
    if test["roc_auc"] is None:
        return None
    counts = [each["rows"] for each in test["per_class"].values()]
    compared = [count for count in (counts[1:] if len(counts) == 2 else counts) if 0 < count < rows]
    # The variance of each class's area under the ROC curve (Mann and Whitney, 1947).
    variances = [(rows + 1) / (12 * count * (rows - count)) for count in compared]
    return Skill(2 * test["roc_auc"] - 1, 2 * math.sqrt(sum(variances)) / len(compared))
