import io

import pytest

from agentdb.system.files import drafting, read_tail


def test_a_draft_replaces_the_file_only_once_it_is_whole(tmp_path):
    path = tmp_path / "state"
    path.write_bytes(b"old")
    with drafting(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new"
    assert path.stat().st_mode & 0o777 == 0o600
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_draft_leaves_nothing_behind(tmp_path):
    path = tmp_path / "state"
    path.write_bytes(b"old")
    with pytest.raises(OSError, match="full"), drafting(path):
        raise OSError("full")
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("most", "found"), [(9, ("aéb", 0)), (3, ("éb", 1)), (2, ("\N{REPLACEMENT CHARACTER}b", 2))]
)
def test_a_tail_may_begin_inside_a_character(most, found):
    assert read_tail(io.BytesIO("aéb".encode()), most) == found
