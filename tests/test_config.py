import pytest

from agentdb.config import Config, load_config
from agentdb.core.errors import BadInput

SETTINGS = """\
[tool.agentdb]
tools = ["app:réserver"]
secrets = "PIN"
prices."gpt-4.1" = { input = 2, output = 8.0 }
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_settings_are_read_however_the_file_was_saved(tmp_path, encoding, newline):
    (tmp_path / "pyproject.toml").write_text(SETTINGS, encoding, newline=newline)
    prices = {"gpt-4.1": {"input": 2, "output": 8.0}}
    expected = Config(tmp_path, tools=("app:réserver",), secrets=("PIN",), prices=prices)
    assert load_config(tmp_path / "src" / "deep") == expected


def test_a_store_in_a_subfolder_marks_a_root_but_keeps_the_settings(tmp_path):
    (tmp_path / "pyproject.toml").write_text(SETTINGS, "utf-8")
    (tmp_path / "sub" / ".agentdb").mkdir(parents=True)
    config = load_config(tmp_path / "sub")
    assert (config.root, config.secrets) == (tmp_path / "sub", ("PIN",))


@pytest.mark.parametrize("data", [b"", b"not toml [", b"# Andr\xe9", b"tool = 'agentdb'"])
def test_a_file_without_our_settings_never_stops_a_run(tmp_path, data):
    (tmp_path / "pyproject.toml").write_bytes(data)
    assert load_config(tmp_path) == Config(tmp_path)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        (b"]\ntool = []", "no setting called 'tool'"),
        (b"]\nallow = [1]", "allow must be a list of strings"),
        (b"]\nprices = 3", "prices must be a table"),
        (b"]\nprices.m = { input = 1 }", "price of 'm'"),
        (b"]\nprices.m = { input = nan, output = 1 }", "price of 'm'"),
        (b"]\nprices.m = { input = true, output = 1 }", "price of 'm'"),
        (b"]\nallow = = 1", "line 2"),
        (b"]\n# Andr\xe9", "Save it as UTF-8"),
    ],
)
def test_a_bad_setting_is_named_with_its_file(tmp_path, rest, message):
    (tmp_path / "pyproject.toml").write_bytes(b"[tool.agentdb" + rest)
    with pytest.raises(BadInput, match=message) as caught:
        load_config(tmp_path)
    assert "pyproject.toml" in caught.value.message


def test_settings_must_be_one_table(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[[tool.agentdb]]")
    with pytest.raises(BadInput, match="must be a table"):
        load_config(tmp_path)
