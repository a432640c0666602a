"""Peers whose dependencies have no Python 3.15 wheel: cvxpy (cvxcovariance, skfolio) and dm-tree (dynamax).

`make bench` installs `requirements.txt` in a Python 3.14 environment. `client` runs `worker` there as a subprocess,
which imports the `*_peer` modules. Calls are timed inside the worker, so times exclude all inter-process communication.
"""
