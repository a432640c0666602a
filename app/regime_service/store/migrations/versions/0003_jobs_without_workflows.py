"""Drop the workflow columns of jobs, since a DBOS workflow is now identified by its job."""

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.drop_column("jobs", "workflow")
    op.drop_column("jobs", "handed_back")
