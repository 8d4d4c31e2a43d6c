"""Where scikit-learn offers no public way. These must pass before its upper bound is raised."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.svm import SVC, LinearSVC

from modelkiln.training.algorithms.shared.calibration import calibrated, classifier_outputs

X = np.random.default_rng(0).normal(size=(30, 2))


def test_an_svc_decides_by_its_private_intercept():
    machine = SVC(decision_function_shape="ovo").fit(X, np.arange(30) % 3)
    before = machine.decision_function(X)
    machine._intercept_ = machine.intercept_ + 0.25
    np.testing.assert_allclose(machine.decision_function(X), before + 0.25)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_calibrated_classifier_takes_the_estimator_and_temperature_that_are_set(classes):
    machine = LinearSVC().fit(X, np.arange(30) % classes)
    wrapper = calibrated(machine, SimpleNamespace(classes=list(range(classes))), 7.0)
    expected = classifier_outputs(machine.decision_function(X), 7.0)["probabilities"]
    np.testing.assert_allclose(wrapper.predict_proba(X), expected)
