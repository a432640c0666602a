"""Kill the API or the worker at random points of uploads, retrains, promotions and pushes, then check the store.

    python -m benchmarks.crashes [--kills 40] [--postgres] [--seed 0]

It fails if an acknowledged write is missing, a job is lost or applied twice, or a reader received a regime estimate
that does not match its model version.
"""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.timing import format_table
from tests.postgres import run_postgres
from tests.service.cluster import Cluster
from tests.service.faults.write_crashes import run_write_crashes


@contextmanager
def run_cluster_from_arguments(description: str, default_kill_count: int) -> Iterator[tuple[Cluster, int, int]]:
    """Parse the command line, and yield (cluster, kill count, seed)."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=default_kill_count)
    parser.add_argument("--postgres", action="store_true", help="start a PostgreSQL to use instead of SQLite")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = stack.enter_context(run_postgres(durable=True)).create_database() if options.postgres else None
        yield stack.enter_context(Cluster(home, url, worker_timeout=1)), options.kills, options.seed


def main() -> None:
    with run_cluster_from_arguments(__doc__, default_kill_count=40) as (cluster, kill_count, seed):
        workload, kill_counts, interruption_counts = run_write_crashes(cluster, kill_count, seed)
    header = ["Write", "Kills", "Kills during a write", "Acknowledged and persisted"]
    print(
        format_table(
            header,
            [
                (action, kill_counts[action], interruption_counts[action], workload.acknowledged[action])
                for action in kill_counts
            ],
        )
    )
    print(f"\n{workload.acknowledged['read']:,} reads. Each of {len(workload.answers):,} answers matched its version.")


if __name__ == "__main__":
    main()
