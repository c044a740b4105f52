"""Nothing public is removed or changed. Additions pass."""

import json

import pytest

from released.surface import REFRESH, SNAPSHOT, breaks, current


def test_all_that_was_released_is_still_there(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1/v1")  # read, but nothing is sent
    broken = list(breaks(json.loads(SNAPSHOT.read_text()), current()))
    assert broken == [], f"Keep the old form working. To add what is new: {REFRESH}"


PROMISED = {"f": {}, "f > a": {"required": True}, "f > b": {"default": 1, "choices": [1, 2]}}


@pytest.mark.parametrize(
    ("change", "broken"),
    [
        ({"g": {}, "g > a": {"required": True}, "f > c": {"default": 0}}, []),
        ({"f > a": {"default": 0}, "f > b": {"default": 1, "choices": [1, 2, 3]}}, []),
        ({"f > a": None}, ["f > a is gone"]),
        ({"f > c": {"required": True}}, ["f > c is now required"]),
        ({"f > b": {"default": 2, "choices": [1, 2]}}, ["f > b: default was 1 and is 2"]),
        ({"f > b": {"default": 1, "choices": [1]}}, ["f > b: choices was [1, 2] and is [1]"]),
    ],
)
def test_a_break_is_told_from_an_addition(change, broken):
    now = {name: traits for name, traits in (PROMISED | change).items() if traits is not None}
    assert list(breaks(PROMISED, now)) == broken
