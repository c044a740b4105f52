"""A run that waits for a person is `suspended`. Only a view changes, and those are made afresh."""

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    pass
