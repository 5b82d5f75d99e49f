"""The report's page, in Chromium with no network."""

import io
import re
import shutil

import PIL.Image
import pytest

from turncredit.episodes.forest import Call, Episode, Group, Image, Message, Task, Turn
from turncredit.episodes.images import encoded
from turncredit.evaluation.page import browser
from turncredit.evaluation.page.browser import Exhibit, Source
from turncredit.evaluation.page.charts import curves, successes
from turncredit.evaluation.page.page import render_page

MARKUP = '</pre></script><img src="x.png" onerror="document.title=1"><script>document.title=1</script>{{ 7*7 }}\'"'
RED = encoded(PIL.Image.new("RGB", (2000, 1000), "red"))
SUMMARY = {"method": "tcpo", "status": "succeeded"}


def turn(text, credit=None, result=None, images=(), **fields):
    made = Turn(None, 0, [], [], [], text=text, **fields)
    if result is not None:
        made.calls, made.observations = [Call(text, {"id": text})], [Message("tool", result, images, text)]
    if credit is not None:
        made.evidence["credit"] = {"advantage": credit}
    return made


def orders():
    won = Episode([turn("look", 0.75, "shipped", [RED]), turn("recall", 0.5, score=0.9)], 1.0, True)
    lost = Episode([turn("look", -0.25, "shipped", [RED]), turn("cancel", -1.0)], 0.0)
    other = Episode([turn("look", -0.25, "missing"), turn("cancel", -0.5)], 0.0)
    branch = Episode([lost.turns[0], turn("refund", origin="counterfactual", score=0.2)])
    return Group(Task("orders"), [Message("user", "Stop it.", (RED,))], [], [won, lost, other], [branch])


def plain(key, text="hello"):
    return Group(Task(key), episodes=[Episode([turn(text)], 0.0)])


def rendered(*groups, summary=SUMMARY):
    source = Source("Training", 1000, [Exhibit(group, step) for step, group in enumerate(groups, 1)])
    return render_page("runs/one/report.html", summary, {}, [source]).decode()


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import sync_playwright

    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(chromium, tmp_path):
    """Opens a file, or frames it as Kubeflow or MLflow does. A request or a script's error fails the test."""
    page, faults = chromium.new_page(offline=True), []
    page.set_default_timeout(20_000)
    page.on(
        "request", lambda request: request.url.endswith(".html") or request.url[:5] == "blob:" or faults.append(request)
    )
    page.on("pageerror", lambda error: faults.append(error))

    def show(html, viewer=None, sandbox="allow-scripts"):
        (tmp_path / "page.html").write_text(f'<iframe sandbox="{sandbox}" width=1200 height=700>' if viewer else html)
        page.goto((tmp_path / "page.html").as_uri())
        if not viewer:
            return page
        load = {
            "kubeflow": "srcdoc = html",
            "mlflow": "src = URL.createObjectURL(new Blob([html], {type: 'text/html'}))",
        }
        page.evaluate(f"html => document.querySelector('iframe').{load[viewer]}", html)
        return page.frame_locator("iframe")

    yield show
    page.close()
    assert not faults


def test_equal_turns_are_drawn_once_with_their_credit_evidence_and_branches(show):
    page = show(rendered(orders()))
    first = page.locator(".tree > ul > li")
    assert first.count() == 2  # the third episode said the same, and saw something else
    heads = [" ".join(each.split()) for each in first.first.locator("h4").all_inner_texts()]
    assert heads == [
        "Turn 1 \u00d72 -0.25 to +0.75, mean +0.25",
        "Turn 2 +0.50",
        "Turn 2 -1.00",
        "Turn 2, counterfactual",
    ]
    evidence = first.first.locator(".evidence p").all_inner_texts()
    assert evidence == ["#1 advantage 0.75", "#2 advantage -0.25", "#1 advantage 0.5 score 0.9", "1 branch score 0.2"]
    assert [each.split()[1] for each in page.locator(".end").all_inner_texts()] == ["success", "failure", "failure"]
    colours = first.first.locator("h4").evaluate_all("all => all.map(each => getComputedStyle(each).backgroundColor)")
    weak, strong, negative, _ = ([float(n) for n in re.findall(r"[\d.]+", each)] for each in colours)
    assert strong[2] > strong[0] and negative[0] > negative[2] and weak[3] < strong[3] < negative[3]
    assert "3 of 1,000 episodes" in page.inner_text("#sample")


def test_an_image_is_embedded_once_as_a_thumbnail_and_a_broken_one_is_named(show):
    broken = Group(Task("broken"), [Message("user", "", (Image(b"no image"),))], episodes=plain("").episodes)
    page = show(html := rendered(orders(), orders(), broken))
    assert html.count("data:image/") == 1 and "an image that cannot be read" in html
    for image in (page.locator(".group[open] .image").nth(k) for k in (0, 1)):
        shot = PIL.Image.open(io.BytesIO(image.screenshot())).convert("RGB")
        assert shot.getpixel((20, 20)) == pytest.approx((255, 0, 0), abs=5) and shot.width < 400


def test_markup_stays_text_wherever_it_comes_from(show):
    marked = turn(MARKUP, 1.0, MARKUP, evidence={MARKUP: MARKUP})
    marked.calls[0].failure = MARKUP
    episode = Episode([marked, turn("\ud83d")], end="error", error=MARKUP)
    group = Group(Task(MARKUP, stratum=MARKUP), [Message("user", MARKUP)], episodes=[episode])
    summary = SUMMARY | {"diagnosis": {"note": MARKUP, "table": [[MARKUP], [MARKUP]]}}
    page = show(rendered(group, summary=summary))
    assert page.locator(".heard pre").all_inner_texts() == [MARKUP, MARKUP]
    assert page.inner_text("#method td") == page.inner_text(".task") == MARKUP
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
    page.select_option("[name=tool]", index=1)
    assert page.inner_text("output") == "1 of 1 groups"


def test_the_policy_stops_a_script_that_is_not_the_pages_own(show):
    page = show(rendered(orders()).replace("<header>", "<script>document.title = 'ran'</script><header>"))
    assert page.title() == "one: turncredit report"


@pytest.mark.parametrize("viewer", ["kubeflow", "mlflow"])
def test_filters_work_in_each_viewers_sandbox(show, viewer):
    frame = show(rendered(plain("a"), orders(), plain("c", "Needle")), viewer)
    for name, value, left in [
        ("tag", "branches", ["orders"]),
        ("tool", "look", ["orders"]),
        ("text", "needle", ["c"]),
        ("first", "2", ["orders", "c"]),
        ("last", "1", ["a"]),
    ]:
        control = frame.locator(f"[name={name}]")
        choose = control.select_option if name in ("tag", "tool") else control.fill
        choose(value)
        assert frame.locator(".task:visible").all_inner_texts() == left
        choose("")


def test_without_scripts_only_the_filters_are_missing(show):
    frame = show(rendered(orders()), "kubeflow", sandbox="")
    frame.locator(".task").click()
    assert frame.get_by_text("shipped").is_visible() and not frame.locator("#filters").is_visible()


def test_a_long_text_is_cut_in_the_middle_and_no_part_of_a_secret_is_left(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "hunter2hunter2")
    html = rendered(plain("long", "a" * 790 + "hunter2hunter2" + "b" * 100_000 + "the end"))
    assert "99,600 characters cut" in html and "the end" in html and "hunter2" not in html


def test_groups_shrink_and_are_left_out_evenly_to_fit_the_file_and_it_says_so(monkeypatch):
    monkeypatch.setattr(browser, "BYTES", 100_000)
    monkeypatch.setattr(browser, "GROUP_BYTES", 10_000)
    episodes = [Episode([turn(f"{k} " + "x" * 1000)], k / 19, k == 19) for k in range(20)]
    html = rendered(*(Group(Task("task"), episodes=episodes) for _ in range(40)))
    steps = [int(step) for step in re.findall(r'data-step="(\d+)"', html)]
    assert len(html.encode()) < len(rendered().encode()) + 101_000
    assert steps == sorted(steps) and steps[0] < 10 and steps[-1] > 30
    assert html.count("Showing 8 of this group's 20 episodes") == html.count("✓ success") == len(steps)
    assert f"{8 * len(steps)} of 1,000 episodes" in html


def test_a_curve_is_bounded_and_passes_over_gaps():
    history = [{"reward": k / 4999, "kl": float("nan"), **({"rare": -2.0} if k == 4999 else {})} for k in range(5000)]
    reward, rare = curves({"grpo": {"history": history}})
    assert len(reward.points.split()) == 200 and reward.points.endswith(" 99.8,0.0")
    assert (rare.points, rare.low, rare.high) == ("100.0,100.0", -2, 0)


def test_tasks_that_are_split_together_widen_an_interval():
    record = {"outcomes": {str(k): [None, 1.0][k // 50] for k in range(100)}}
    apart, together = (
        dict(successes({"evaluate-final": record | {"families": families}}))["Held-out"]["After"]
        for families in (None, [k // 10 for k in range(100)])
    )
    assert (apart["mean"], apart["low"]) == pytest.approx((0.5, 0.4), abs=0.01) and together["low"] < 0.3
