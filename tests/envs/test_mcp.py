import socket
import subprocess
import sys
from pathlib import Path

import pytest

from playing import Played, heard, write_rows
from services import free_ports, until
from turncredit.cli import main
from turncredit.envs import Call
from turncredit.errors import TurncreditError

LOOK = [Call("look")]


def buy(item):
    return [Call("buy", {"item": item})]


def command(folder):
    return [sys.executable, str(Path(__file__).with_name("shop_server.py")), str(folder)]


def writes(folder):
    return (folder / "writes").read_text().split() if (folder / "writes").exists() else []


def running(folder):
    return subprocess.run(["pgrep", "-f", f"shop_server.py {folder}"], capture_output=True).stdout.split()


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.setattr("turncredit.envs.driver.FIRST_RETRY_SECONDS", 0.01)
    tasks = write_rows(tmp_path / "tasks", [{"prompt": f"Shop {number}.", "answer": "ok"} for number in range(20)])
    return lambda **options: Played(
        "mcp", tasks, options=({} if "url" in options else {"command": command(tmp_path)}) | options
    )


def test_by_default_no_write_tool_is_offered_or_called_and_no_secret_is_passed(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "marker-secret")
    monkeypatch.setenv("SHOP_NAME", "corner")
    played = shop(variables=["SHOP_NAME"])
    looks = [Call("look", {"title": title}) for title in ("AWS_SECRET_ACCESS_KEY", "SHOP_NAME", "refuse")]
    episode = played(buy("tea"), looks, "ok")
    assert heard(episode)[:3] == ["Error: there is no tool named 'buy'", "unset", "corner"]
    assert heard(episode)[3].startswith("Error: ") and "not today" in heard(episode)[3] and episode.success
    assert played.driver.environment.forking == "never" and not writes(tmp_path) and not running(tmp_path)


def test_doctor_names_what_is_withheld_and_calls_nothing(shop, tmp_path, capsys):
    env = f"--set=env={{name: mcp, data: {tmp_path}/tasks, options: {{command: {command(tmp_path)}}}}}"
    assert main(["doctor", "demo", "--only=environment", "--set=sft.steps=0", env]) == 0
    assert "look; not offered, since they may write: buy" in capsys.readouterr().out and not writes(tmp_path)


def test_half_a_character_does_not_close_the_connection(shop):
    said = heard(shop(allow=["buy"])(buy("tea"), buy("\ud83d"), LOOK))
    assert said == ["bought", "Error: an argument holds half of a character", "basket: tea"]


def test_a_dry_run_is_offered_and_never_sent(shop, tmp_path):
    assert heard(shop(dry_run=["buy"])(buy("tea"), LOOK)) == ["ok", "basket: "] and not writes(tmp_path)


def test_isolated_episodes_each_have_a_server(shop, tmp_path):
    played = shop(isolated=True)
    episodes = played.all([(played.tasks[0], [buy(item), LOOK]) for item in ("tea", "jam", "crash")])
    assert [heard(each) for each in episodes[:2]] == [["bought", "basket: tea"], ["bought", "basket: jam"]]
    assert episodes[2].reward is None and sorted(writes(tmp_path)) == ["crash", "jam", "tea"] and not running(tmp_path)


def test_outages_are_retried_unless_a_write_may_have_gone_through(shop, tmp_path, monkeypatch):
    port, statuses = free_ports(1)[0], tmp_path / "statuses"
    with subprocess.Popen([*command(tmp_path), str(port)]) as server:
        try:
            until(lambda: socket.create_connection(("127.0.0.1", port)).close() is None)
            played = shop(url=f"http://127.0.0.1:{port}/mcp", allow=["buy"])
            assert "HTTP 401; check TURNCREDIT_MCP_TOKEN" in played(LOOK).error
            monkeypatch.setenv("TURNCREDIT_MCP_TOKEN", "marker-token")
            statuses.write_text("429 503")
            assert heard(played(buy("tea"))) == ["bought"]
            statuses.write_text("504")
            assert heard(played(LOOK)) == ["basket: tea"]
            statuses.write_text("504")
            assert "HTTP 504" in played(buy("jam")).error and writes(tmp_path) == ["tea"]
        finally:
            server.kill()
    assert "is unavailable" in played(LOOK).error


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"alow": ["buy"]}, "env.options.alow"),
        ({"url": "http://localhost", "command": ["x"]}, "either url or command"),
        ({"allow": ["buy"], "forking": "replay"}, "would repeat the writes"),
    ],
)
def test_unsafe_or_wrong_options_are_refused(shop, options, error):
    with pytest.raises(TurncreditError, match=error):
        shop(**options)


def test_a_missing_program_or_tool_is_named(shop):
    assert "no-such-program" in shop(command=["no-such-program"])(LOOK).error
    assert "no tool 'sell'; it has look, buy" in shop(allow=["sell"])(LOOK).error
