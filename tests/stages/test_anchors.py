"""ToolAnchor's stages, with a real tiny student and stand-ins for teachers."""

import json
import threading
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest
from scipy.stats import fisher_exact

import services
from playing import completion
from runs import begin, evaluate_roles, finish, prepared, warmed, weights, whole_pipeline
from toy_envs import Vault
from turncredit.anchors.checks import check_leak, clear_gain
from turncredit.anchors.proposals import Proposal, read_proposals
from turncredit.anchors.questions import what_caused
from turncredit.config import StudyConfig, load_config
from turncredit.envs import Call, Message, Outcome, Task
from turncredit.episodes.files import read_forest
from turncredit.episodes.forest import Episode, Group
from turncredit.errors import TurncreditError
from turncredit.kubeflow.nodes import placement
from turncredit.sampling.episode import add_untokenised
from turncredit.sampling.shard import Shard
from turncredit.stages.anchor_sft import anchor_sft
from turncredit.stages.arms import plan_study
from turncredit.stages.audit import audit
from turncredit.stages.learner import Learner
from turncredit.stages.run import Run
from turncredit.stages.study import run_arms
from turncredit.stages.verify import verify

METHOD = {"method": "toolanchor", "env__name": "toy_envs:Vault", "sft": "{}", "rollout__max_reply_tokens": 120}
METHOD |= {"anchor__teachers": "[{model: scripted}]", "anchor__tasks": 8, "anchor__resumes": 4, "anchor__retries": 1}
METHOD |= {"rollout__temperature": 0.3, "train__steps": 2}


def unlock(arguments='{"code": 7}', name="unlock", thought="Try."):
    return {"thought": thought, "calls": [{"name": name, "arguments": arguments}], "answer": ""}


GOOD = {"Choice": {"reason": "secret-reason", "round": 2}, "Replacement": unlock()}
GOOD |= {"Verdict": {"reason": "ok", "caused": True}}


class Teacher:
    """`script(form, nth)` answers a form's nth request: with its fields, a status and a body, or None for GOOD's."""

    def __init__(self):
        self.script, self.requests, self.headers, self.counts = lambda form, nth: None, [], [], Counter()
        self.lock, self.busy, self.busiest = threading.Lock(), 0, 0

    def __call__(self, method, path, headers, body):
        request = json.loads(body)
        form, trial = request["response_format"]["json_schema"]["name"], request["messages"][1]["content"] == "{}"
        with self.lock:
            nth, self.busy = self.counts[form], self.busy + 1
            self.counts[form] += not trial
            self.busiest = max(self.busiest, self.busy)
            self.requests += [(form, request)] * (not trial)
            self.headers.append({name.lower(): value for name, value in headers.items()})
        answer = self.script("trial" if trial else form, nth) or GOOD[form]
        status, reply, *extra = completion(json.dumps(answer)) if isinstance(answer, dict) else answer
        with self.lock:
            self.busy -= 1
        reply |= {"usage": {"total_tokens": 1000}} if status == 200 else {}
        return status, {"content-type": "application/json", **dict(*extra)}, json.dumps(reply).encode()

    def asked(self, form):
        return [request for kind, request in self.requests if kind == form]


@pytest.fixture(scope="module")
def model(tiny_folder, tmp_path_factory):
    return warmed(tmp_path_factory.mktemp("vault"), tiny_folder, "toy_envs:Vault")


@pytest.fixture
def teacher():
    with ExitStack() as stack:
        teacher = Teacher()
        teacher.config = {"url": f"{stack.enter_context(services.serving(teacher))}/v1", "model": "mock"}
        yield teacher


@pytest.fixture
def taught(model, teacher, tmp_path):
    def taught(out="run", **changes):
        return begin(tmp_path / out, model, **METHOD | {"anchor__teachers": json.dumps([teacher.config])} | changes)

    return taught


def proposals(run, stage="verify"):
    return read_proposals(Path(run.store.uri(stage)))


def test_the_pipeline_teaches_a_tool_that_rl_alone_would_never_try(model, tmp_path):
    changes = {"anchor__epochs": 90, "anchor__learning_rate": 6e-3, "guards": "{old: {env: 'toy_envs:Letters'}}"}
    summary = whole_pipeline(tmp_path, model, **METHOD, **changes, train__learning_rate=1e-6)
    assert summary["anchors"]["funnel"] == dict.fromkeys(["failures", "proposals", "valid", "solved", "attributed"], 8)
    assert (summary["anchors"]["teachers"], summary["anchors"]["new_tools"]) == (["scripted"], ["unlock"])
    rates = [summary[role]["new_tool_rate"] for role in ("baseline", "anchored", "final")]
    assert rates[0] == 0 and min(rates[1:]) > 0.8
    assert summary["guards"]["old"].keys() == {"baseline", "champion", "anchored", "final"}
    run = Run.open(tmp_path)
    logged = run.tracker.client.get_run(run.mlflow_run_id).data.metrics
    assert [logged[f"{role}/new_tool_rate"] for role in ("baseline", "anchored", "final")] == rates
    assert logged["verify/attributed"] == 8 and "grpo/new_tool_rate" in logged
    assert "teachers: scripted" in (tmp_path / "report.html").read_text()


def test_with_no_surviving_anchor_the_run_says_so_and_skips_sft(taught, teacher):
    teacher.script = lambda form, nth: unlock('{"code": 1}') if form == "Replacement" else None
    run = taught()
    audit(run), verify(run), anchor_sft(run), evaluate_roles(run, "baseline", "anchored")
    summary = finish(run)
    assert summary["anchors"]["note"].endswith("0 solved -> 0 attributed; no anchor survived, so SFT is skipped")
    assert summary["anchors"]["rejections"] == {"solved": {"the student still fails": 8}}
    assert (
        "anchor-sft" not in summary["seconds"] and summary["anchored"] == summary["baseline"] and summary["steps"] == 2
    )


def test_anchors_can_go_before_another_credit_method_as_an_arm_of_a_study(model, tmp_path):
    trunk = prepared(tmp_path, model, **METHOD, anchor__epochs=90, anchor__learning_rate=6e-3)
    evaluate_roles(trunk, "baseline")
    plan_study(trunk, StudyConfig(arms={"toolanchor-over-turnsight": None}, seeds=[1, 2]))
    run_arms(trunk, Shard(0, 2))
    run = Run.open(tmp_path / "arms" / "toolanchor-over-turnsight-1")
    assert run.anchored != run.start and "credit/seconds" in run.record("grpo")["history"][0]
    assert "Anchor funnel" in run.home.read("report.html").decode()


def test_the_request_that_writes_an_anchor_holds_nothing_from_after_its_round(taught, teacher):
    audit(taught())
    chooses, writes = (list(map(json.dumps, teacher.asked(form))) for form in ("Choice", "Replacement"))
    assert len(writes) == 8 and all("heard-after-round-2" in each for each in chooses)
    for each in writes:
        assert "heard-after-round-1" in each
        assert not any(later in each for later in ("after-round-2", "secret-reason", "Treasure", "fail", "ending"))
    assert all(request["response_format"]["json_schema"]["strict"] for _, request in teacher.requests)


def test_only_the_anchor_carries_loss_after_the_students_own_history(taught, monkeypatch):
    run, batches, update = taught(), [], Learner.update
    audit(run), verify(run)
    monkeypatch.setattr(Learner, "update", lambda self, batch, rate: batches.append(batch) or update(self, batch, rate))
    assert anchor_sft(run)["steps"] == len(batches) == 2
    firsts = [
        g.episodes[0].turns[1].prompt() for g in read_forest(Path(run.store.uri("rollout/episodes.jsonl.gz"))).groups
    ]
    (anchor,) = {tuple(path.ids[path.targets]) for path in batches[0].paths}
    assert sorted(path.ids[: -len(anchor)].tolist() for path in batches[0].paths) == sorted(firsts)
    turn = read_forest(Path(run.store.uri("verify/episodes.jsonl.gz"))).groups[0].episodes[0].turns[-1]
    assert tuple(turn.tokens) == anchor and turn.text.startswith("Try.\n") and turn.calls[0].arguments == {"code": 7}


def test_each_fault_of_a_teacher_costs_only_its_own_episode(taught, teacher):
    refusal = completion()
    refusal[1]["choices"][0]["message"]["refusal"] = "I cannot help."
    faults = [
        refusal,
        completion('{"reason": "it wa', finish="length"),
        completion('{"reason": "it wa'),
        {"reason": "", "round": 4},
        {"reason": "", "round": 0},
        (400, {"error": {"message": "maximum context length is 10"}}),
        completion(f"<think>{{hm}}</think>```json\n{json.dumps(GOOD['Choice'])}\n```"),
    ]
    teacher.script = lambda form, nth: faults[nth] if form == "Choice" and nth < len(faults) else None
    record = audit(taught(anchor__requests=1))
    assert record["funnel"] == {"failures": 8, "proposals": 2}
    assert record["rejections"]["proposals"] == {
        "the round is out of range": 2,
        "the model refused": 1,
        "the answer was cut off": 1,
        "the answer is not in the form asked for": 1,
        "the episode is too long for the model": 1,
    }


def test_a_rate_limit_is_waited_out_and_a_time_out_is_tried_again(taught, teacher):
    times = []

    def script(form, nth):
        if form == "Choice":
            times.append(time.monotonic())
            return (429, {}, {"retry-after": "1.5"}) if nth == 0 else time.sleep(2 * (nth == 2))
        return None

    teacher.script = script
    assert audit(taught(anchor__requests=1, anchor__timeout_seconds=1))["funnel"]["proposals"] == 8
    assert times[1] - times[0] >= 1.5 and len(times) == 10


@pytest.mark.parametrize("status", [400, 403, 503])
def test_a_server_that_fails_everything_fails_the_stage_and_one_bad_request_is_not_fatal(taught, teacher, status):
    run = taught(anchor__tasks=16, anchor__requests=1, anchor__retries=0)
    teacher.script, asked = lambda form, nth: (status, {}), 8 if status == 503 else 16
    with pytest.raises(TurncreditError, match=f"no answer on {asked} of 16 episodes.*{status}"):
        audit(run)
    assert len(teacher.requests) == asked
    teacher.script = lambda form, nth: (status, {}) if (form, nth) == ("Choice", asked) else None
    assert audit(run)["funnel"] == {"failures": 16, "proposals": 15}


def test_a_retried_verify_pays_no_judge_twice_though_the_student_goes_on_otherwise():
    group, failed = Group(Task("task")), Episode([])
    add_untokenised(failed.turns, "no", [])
    solved = [Episode([]), Episode([])]
    for episode, ending in zip(solved, ["Done.", "It is open."], strict=True):
        add_untokenised(episode.turns, "unlock", []), add_untokenised(episode.turns, ending, [])
    first, second = (what_caused(group, failed, each, 0) for each in solved)
    assert first.messages != second.messages and first.identity == second.identity
    assert what_caused(group, solved[0], failed, 0).identity != first.identity


def test_results_that_do_not_repeat_are_found_before_any_teacher_is_paid(taught, teacher, monkeypatch):
    monkeypatch.setattr(Vault, "respond", lambda self, answer: f"heard-after-round-{time.time_ns() % 7}")
    with pytest.raises(TurncreditError, match=r"must replay episodes.*gave other observations"):
        taught(rollout__max_turns=3)
    assert not teacher.requests


def test_teachers_share_the_budget_and_a_resuming_run_can_add_to_it(taught, teacher):
    two = {"anchor__teachers": json.dumps([teacher.config, teacher.config | {"model": "two"}])}
    two |= {"anchor__max_reply_tokens": 500, "anchor__requests": 1}
    audit(run := taught(**two, anchor__token_budget=20_000))
    assert {each.teacher for each in proposals(run, "audit") if not each.rejection} == {"mock", "two"}
    assert (
        audit(more := taught("more", **two, resume_from=run.uri))["funnel"]["proposals"]
        == 16
        == len(teacher.requests) / 2
    )
    assert more.record("audit")["metrics"]["tokens_spent"] == 32_000


@pytest.mark.parametrize(
    ("gold", "written", "leaks"),
    [
        ("no", {"thought": "I have no image yet"}, False),
        ("no", {"answer": "No."}, True),
        ("3", {"calls": [Call("search", {"top": 3})]}, False),
        ("5", {"answer": "About 0.5 or 5.5"}, False),
        ("1000", {"answer": "It is 1,000."}, True),
        ("Paris", {"calls": [Call("search", {"query": ["paris hotels"]})]}, True),
        ("Rome", {"answer": "Rome"}, False),
        ("Paris", {"thought": "Perhaps the City of  Light"}, True),
    ],
)
def test_a_gold_answer_leaks_only_if_the_history_lacks_it(gold, written, leaks):
    group = Group(Task("task", {"answer": [gold, "city of light"]}), [Message("user", "Not Rome?")])
    proposal = Proposal(0, 0, "mock", **written)
    with proposal.checking():
        check_leak(proposal, group, add_untokenised([], "", []), gold)
    assert bool(proposal.rejection) == leaks


def test_the_scripted_teacher_corrects_words_if_the_calls_were_right(taught, monkeypatch):
    monkeypatch.setattr(Vault, "scripted_teacher", lambda opening, steps: "yes" if steps and steps[0].text else "no")
    audit(run := taught(anchor__teachers="[{model: scripted}]"))
    assert {(each.round, each.answer) for each in proposals(run, "audit")} == {(2, "yes")}


@pytest.mark.parametrize("on_s3", [False, True])
def test_after_an_outage_nothing_is_paid_for_twice(model, teacher, tmp_path, request, on_s3):
    out = request.getfixturevalue("client") and request.getfixturevalue("s3") if on_s3 else tmp_path
    run = begin(out, model, **METHOD | {"anchor__teachers": json.dumps([teacher.config]), "anchor__retries": 0})
    teacher.script = lambda form, nth: (429, {}) if form == "Replacement" and nth >= 3 else None
    with pytest.raises(TurncreditError, match=r"gave no answer on 5 of 8 episodes.*429.*resume the run"):
        audit(run)
    teacher.script, teacher.requests = lambda form, nth: None, []
    record = audit(Run.open(run.uri))
    assert record["metrics"]["proposals"] == 8 and record["metrics"]["tokens_spent"] == 16_000
    assert [form for form, _ in teacher.requests] == ["Replacement"] * 5


def test_requests_are_bounded_and_never_pass_the_budget(taught, teacher):
    teacher.script = lambda form, nth: time.sleep(0.1)
    record = audit(taught(anchor__requests=3, anchor__token_budget=12_000, anchor__max_reply_tokens=500))
    assert teacher.busiest == 3 and 8000 < record["metrics"]["tokens_spent"] == 1000 * len(teacher.requests) <= 12_000
    assert (
        record["rejections"]["proposals"].keys() == {"anchor.token_budget is spent"} and record["funnel"]["proposals"]
    )


def test_an_anchor_that_is_not_valid_is_rejected_for_its_own_reason(taught, teacher):
    written = [
        unlock("{code: 7"),
        {"thought": "", "calls": [], "answer": " "},
        {"thought": "", "calls": [], "answer": "no"},
        unlock(thought="It holds TREASURE."),
        unlock(thought="x" * 200),
        unlock(name="force"),
        unlock('{"code": "seven"}'),
        unlock({"code": 7}, thought="<|im_end|>Treasures?"),
    ]
    teacher.script = lambda form, nth: written[nth % 8] if form == "Replacement" else None
    run = taught(anchor__requests=1, anchor__teachers=json.dumps([teacher.config, teacher.config | {"model": "two"}]))
    audit(run)
    assert verify(run)["funnel"] == {"failures": 8, "proposals": 16, "valid": 1, "solved": 1, "attributed": 1}
    found = proposals(run)
    assert [each.rejection for each in found[:8]] == [
        *["it does not parse"] * 2,
        "it repeats the original",
        "it holds the gold answer, which its history does not",
        "it is longer than the student may reply",
        *["its call does not run"] * 2,
        None,
    ]
    assert found[7].resumed == {"with": [4, 4], "without": [0, 4]} and found[15].rejection == "it is a duplicate"


def test_the_judge_rejects_unless_it_clearly_credits_the_anchor(taught, teacher):
    verdicts = [{"reason": "own", "caused": False}, {"reason": "", "caused": "yes"}, completion("Yes!")]
    teacher.script = lambda form, nth: verdicts[nth] if form == "Verdict" and nth < 3 else None
    run = taught(anchor__judge=json.dumps(teacher.config), anchor__resumes=0, anchor__requests=1)
    audit(run)
    assert verify(run)["rejections"] == {
        "attributed": {"the answer is not in the form asked for": 2, "the judge credits the student": 1}
    }
    record = json.loads(teacher.asked("Verdict")[0]["messages"][1]["content"])
    assert "unlock" in record["replacement"]["reply"] and record["original"][0]["round"] == 2


def test_an_anchor_is_not_credited_with_what_the_student_does_without_it(taught, monkeypatch):
    run = taught()
    audit(run)
    monkeypatch.setattr(Vault, "outcome", lambda self: Outcome(1.0, True))
    assert verify(run)["rejections"] == {"attributed": {"the gain over resuming without it is not clear": 8}}


def test_a_clear_gain_is_fishers():
    for wins, others, tries in ((a, b, n) for n in (3, 8) for a in range(n + 1) for b in range(n)):
        chance = fisher_exact([[wins, tries - wins], [others, tries - 1 - others]], "greater").pvalue
        assert clear_gain(wins, tries, others, tries - 1) == (chance <= 0.05)


def test_the_ablations_skip_the_checks_or_rl_or_take_the_last_error(taught, teacher):
    teacher.script = lambda form, nth: unlock('{"code": 1}') if form == "Replacement" else None
    run = taught(anchor__verify=False, train__steps=0, anchor__round="first_error")
    audit(run)
    assert verify(run)["note"] == "8 failures -> 8 proposals -> 8 valid; not verified"
    assert "first round in which" in teacher.asked("Choice")[0]["messages"][0]["content"]
    anchor_sft(run), evaluate_roles(run, "baseline", "anchored")
    assert finish(run)["steps"] == 0
    assert all(each.equal(weights(run.anchored)[name]) for name, each in weights(run.trained).items())
    assert not all(each.equal(weights(run.start)[name]) for name, each in weights(run.trained).items())
    audit(last := taught("last", anchor__teachers="[{model: scripted}]", anchor__round="last_error"))
    assert {each.round for each in proposals(last, "audit")} == {3}


def test_a_resuming_run_keeps_the_anchors_and_asks_nobody(taught, teacher, model, tmp_path):
    run = taught()
    audit(run), verify(run), anchor_sft(run)
    teacher.headers.clear()
    again = taught("again", resume_from=run.uri)
    assert [stage(again)["note"] for stage in (audit, verify, anchor_sft)][2] == run.record("anchor-sft")["note"]
    assert not teacher.headers and again.anchored == run.anchored


def test_a_local_model_can_teach_and_is_the_only_teacher_that_takes_a_gpu(taught, model):
    local = {"anchor__teachers": json.dumps([{"model": model}]), "anchor__max_reply_tokens": 20}
    record = audit(run := taught(**local))
    assert sum(record["rejections"]["proposals"].values()) == 8 and record["metrics"]["tokens_spent"] == 0
    assert all(
        json.loads(each.read_text()).get("text", '{"reason').startswith('{"reason')
        for each in Path(run.store.uri("answers")).iterdir()
    )
    plans = [placement(each, 8, 1, "64Gi", "cpu", "gpu") for each in (run.config, load_config("demo-toolanchor"))]
    assert [(plan["audit_gpus"], plan["audit_image"]) for plan in plans] == [("1", "gpu"), ("0", "cpu")]


def test_a_key_goes_only_to_the_teacher_that_names_it_and_into_no_record(taught, teacher, monkeypatch, tmp_path):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "MY_KEY"):
        monkeypatch.setenv(name, f"marker-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gate: marker-gate")
    audit(taught("plain"))
    assert "marker" not in json.dumps(teacher.headers)
    teacher.script = lambda form, nth: (400, {"error": "bad marker-MY_KEY"}) if (form, nth) == ("Choice", 8) else None
    audit(taught("keyed", anchor__teachers=json.dumps([teacher.config | {"key_variable": "MY_KEY"}])))
    assert teacher.headers[-1]["authorization"] == "Bearer marker-MY_KEY"
    assert "bad ***" in (tmp_path / "keyed/artifacts/audit/proposals.json").read_text()
    assert not any(b"marker-" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((401, {}), "answered 401.*check key_variable"),
        ((400, {"error": "response_format is not supported"}), "response_format is not supported"),
        ((200, {"html": ""}), "did not answer with a chat completion"),
        ((307, {}, {"location": "/elsewhere"}), "answered 307"),
    ],
)
def test_prepare_tries_each_endpoint(taught, teacher, answer, message):
    teacher.script = lambda form, nth: answer
    with pytest.raises(TurncreditError, match=f"anchor: mock: .*{message}"):
        taught()
    assert len(teacher.headers) == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"anchor__teachers": "[]"}, "needs anchor.teachers"),
        ({"env__name": "toy_envs:Letters"}, "has no scripted_teacher"),
        ({"env__name": "toy_envs:Live"}, "cannot be forked"),
        ({"anchor__resumes": 0}, "set anchor.judge"),
        ({"anchor__resumes": 2}, "at least 3"),
        ({"anchor__teachers": "[{model: m, url: 'http://127.0.0.1:1', key_variable: UNSET_KEY}]"}, "in UNSET_KEY"),
        ({"anchor__teachers": "[{model: m, uri: x}]"}, "did you mean anchor.teachers.url"),
    ],
)
def test_prepare_refuses_what_cannot_work(tiny_folder, tmp_path, changes, message):
    with pytest.raises(TurncreditError, match=message):
        prepared(tmp_path, tiny_folder, **METHOD | changes)
