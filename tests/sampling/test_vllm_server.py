"""How a vLLM server is started. `make test-scale` starts one."""

from turncredit.sampling.vllm.server import environment


def test_a_server_gets_its_own_settings_but_not_those_of_a_rank_or_a_service_named_vllm(monkeypatch):
    given = {"VLLM_PORT": "tcp://127.0.0.1:8000", "RANK": "0", "VLLM_LOGGING_LEVEL": "INFO"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    assert given.items() & environment([0]).items() == {("VLLM_LOGGING_LEVEL", "INFO")}
