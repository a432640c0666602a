"""Kill workers and the API while events go to two receivers that fail and hang, then compare with the event log.

    python -m benchmarks.webhooks [--kills 20] [--postgres] [--seed 0]

Two workers run. Four kills in five target the older worker, and the fifth the API; each occurs within 0.5 s of a
request. The delivery timeout is 1 s instead of 10 s. It fails if an event was lost, was sent before its predecessor was
accepted ("early"), or was sent again after a later event ("late repeats").
"""

import sys

# Each child process imports this module again, and must not pay for these imports.
lazy from benchmarks.crashes import run_cluster_from_arguments
lazy from benchmarks.timing import format_table
lazy from tests.service.faults.delivery_crashes import run_delivery_crashes

VIOLATIONS = ("lost", "early", "late repeats")


def main() -> None:
    with run_cluster_from_arguments(__doc__, default_kill_count=20) as (cluster, kill_count, seed):
        counts_by_webhook = run_delivery_crashes(cluster, kill_count, seed)
    columns = ("events", "requests", "failed", "hung", "repeats", *VIOLATIONS)
    rows = [(name, *(counts[column] for column in columns)) for name, counts in counts_by_webhook.items()]
    print(format_table([f"Webhook, over {kill_count} kills", *map(str.capitalize, columns)], rows))
    sys.exit(
        "Events were lost or reordered."
        if any(counts[violation] for counts in counts_by_webhook.values() for violation in VIOLATIONS)
        else 0
    )


if __name__ == "__main__":
    main()
