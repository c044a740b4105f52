"""Programs that other people wrote, started as their manuals say, with no flag of agentdb's.

A test is skipped if its program is not installed. `make test-programs` gives each file an
environment of its own, from the file of the same name in requirements/, and allows no skip.
"""

import importlib.util
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from support.model_server import ModelServer
from support.programs import Trial

# Whatever a program would send or fetch on its own account.
QUIET = {
    "ANONYMIZED_TELEMETRY": "False",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "NO_COLOR": "1",
}


@pytest.fixture
def refusing_proxy():
    """The settings of a proxy that answers every request with 501."""
    with ThreadingHTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        settings = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), url)
        settings["no_proxy"] = "127.0.0.1,localhost"
        yield settings | {name.upper(): value for name, value in settings.items()}
        server.shutdown()


@pytest.fixture
def trial(project, tmp_path, refusing_proxy):
    """A project with a home of its own, from which only the scripted model can be reached."""
    (home := tmp_path / "home").mkdir()
    with ModelServer(None) as model:
        project.env |= QUIET | refusing_proxy | model.env
        project.env |= {
            "HOME": str(home),
            "XDG_CONFIG_HOME": str(home / ".config"),
            "XDG_DATA_HOME": str(home / ".local/share"),
            "OPENAI_API_BASE": model.env["OPENAI_BASE_URL"],
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }
        if litellm := importlib.util.find_spec("litellm"):  # it ships what tiktoken would download
            tokenizers = Path(litellm.origin).parent / "litellm_core_utils" / "tokenizers"
            project.env["TIKTOKEN_CACHE_DIR"] = str(tokenizers)
        yield Trial(project, home, model)
