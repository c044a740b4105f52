"""The view `file_changes`. Only views change, and those are made afresh."""

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    pass
