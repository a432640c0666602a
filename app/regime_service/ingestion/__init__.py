"""The write path for data: diff it, validate it, store a revision, and invalidate the models that depend on it.

A planner (`plan_push`, `plan_upload`, `plan_refresh`, `plan_resolution`) maps a `DatasetSnapshot` and a request to a
`DatasetChangeSet`, without side effects. `revisions.write_dataset` stores the change set.
"""
