import pytest

# Whatever a library would send or fetch on its own account.
QUIET = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "AGNO_TELEMETRY": "false",
    "HF_HUB_OFFLINE": "1",
}


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    for name, value in QUIET.items():
        monkeypatch.setenv(name, value)
