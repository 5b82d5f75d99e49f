"""Names that come from a user's settings and metrics, against MLflow's own rules."""

import pytest
from mlflow.utils.validation import _validate_metric_name

from turncredit.tracking.tracker import _legal


@pytest.mark.parametrize("name", ["env.options.hosts.https://a/", "/calls", "a/../../b", "", "x" * 249 + "/y"])
def test_mlflow_takes_any_name_once_it_is_made_legal(name):
    assert _validate_metric_name(_legal(name)) is None


def test_ordinary_names_are_kept():
    assert [_legal(each) for each in ("grpo/reward", "train.kl", "pass@4")] == ["grpo/reward", "train.kl", "pass_at_4"]
