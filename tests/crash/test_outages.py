"""SeaweedFS or the MLflow server is killed under a run, and started again."""

from random import Random

import pytest

from endings import SEED, assert_same, command, ending, one_of
from turncredit.tracking.store import open_store

MID_CHECKPOINT = r"grpo: PUT /artifacts/checkpoints/grpo/.*step-0+2.*"
MID_PROMOTION = r"promote: (POST .*/(logged-models|model-versions/create|alias)|PUT .*safetensors)"


def test_a_run_fails_by_name_while_s3_is_down_and_resumes_after(attempt, tiny_folder, s3, client, straight, s3_server):
    arguments, random = command(tiny_folder, "s3-down"), Random(SEED)
    for points in ("sft: PUT /artifacts/sft/.*", MID_CHECKPOINT, MID_PROMOTION):
        run = attempt(arguments, s3, **one_of(straight.trace, points, random), hold=True, impatient=True).held()
        s3_server.stop()
        run.release()
        print(error := run.fails())
        assert s3_server.url in error
        s3_server.start()
    attempt(arguments, s3, impatient=True).succeeds()
    assert_same(ending(s3, "s3-down"), straight.ending)


def test_training_goes_on_while_mlflow_is_down_and_a_resume_fills_it_in(
    attempt, tiny_folder, s3, client, straight, mlflow_server
):
    arguments, random = command(tiny_folder, "mlflow-down"), Random(SEED)
    for points in ("grpo: step [12]", MID_PROMOTION):
        run = attempt(arguments, s3, **one_of(straight.trace, points, random), hold=True, impatient=True).held()
        mlflow_server.stop()
        run.release()
        print(error := run.fails())
        assert error.startswith("error: promote failed") and mlflow_server.url in error
        assert open_store(s3).has("artifacts/evaluate-final")
        mlflow_server.start()
    attempt(arguments, s3, impatient=True).succeeds()
    assert_same(ending(s3, "mlflow-down"), straight.ending)


@pytest.mark.usefixtures("client")
def test_a_run_rides_out_a_restart_of_both(attempt, tiny_folder, s3, straight, s3_server, mlflow_server):
    point = one_of(straight.trace, MID_CHECKPOINT, Random(SEED))
    run = attempt(command(tiny_folder, "restarted"), s3, **point, hold=True).held()
    s3_server.stop()
    mlflow_server.stop()
    run.release()
    s3_server.start()
    mlflow_server.start()
    run.succeeds()
    assert_same(ending(s3, "restarted"), straight.ending)
