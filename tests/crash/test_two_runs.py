"""Two commands that are given one `--out`."""

from endings import assert_same, command, ending


def test_of_two_that_start_together_in_a_folder_one_is_refused(attempt, tiny_folder, tmp_path, straight):
    runs = [attempt(command(tiny_folder), tmp_path / "run") for _ in range(2)]
    winner, loser = sorted(runs, key=lambda run: run.process.wait(600))
    winner.succeeds()
    assert "another run is using" in loser.fails()
    assert_same(ending(tmp_path / "run"), straight.ending)


def test_a_folder_is_free_as_soon_as_its_runner_is_killed(attempt, tiny_folder, tmp_path, straight):
    arguments, out = command(tiny_folder), tmp_path / "run"
    first = attempt(arguments, out, at="grpo: step 2", hold=True).held()
    assert "another run is using" in attempt(arguments, out).fails()
    first.process.kill()  # the command alone, so its stage lives on and holds the stage's lock
    first.process.wait()
    second = attempt(arguments, out)
    first.release()
    second.succeeds()
    assert_same(ending(out), straight.ending)


def test_two_that_start_together_on_s3_share_the_work(attempt, tiny_folder, s3, client, straight):
    runs = [attempt(command(tiny_folder, "together"), s3) for _ in range(2)]
    traces = "".join(run.succeeds().noted("trace") for run in runs)
    assert [traces.count(f"grpo: step {step}\n") for step in range(1, 5)] == [1] * 4
    assert_same(ending(s3, "together"), straight.ending)


def test_another_config_on_the_same_prefix_is_refused_and_disturbs_nothing(attempt, tiny_folder, s3, client, straight):
    first = attempt(command(tiny_folder, "first"), s3, at="grpo: step 2", hold=True).held()
    assert "seed was 1 and is now 2" in attempt(command(tiny_folder, "first", seed=2), s3).fails()
    first.release()
    first.succeeds()
    assert_same(ending(s3, "first"), straight.ending)
