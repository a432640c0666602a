"""Execute pickled requests from standard input and write pickled results to standard output, until end of file."""

import os
import pickle
import pkgutil
import sys
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.timing import measure_best_time


class Worker:
    """Each public method is a request type. `target` names a function as "module:function"."""

    def __init__(self):
        self.prepared_calls = {}

    def call(self, target, arguments):
        function = pkgutil.resolve_name(target)
        # The limit applies only to libraries that are already loaded, so it follows the import.
        with threadpool_limits(1):
            return function(*arguments)

    def prepare(self, call_id, target, arguments):
        self.prepared_calls[call_id] = self.call(target, arguments)

    def bind(self, call_id, target, arguments):
        self.prepared_calls[call_id] = partial(pkgutil.resolve_name(target), *arguments)

    def evaluate(self, call_id):
        with threadpool_limits(1):
            return np.asarray(self.prepared_calls[call_id]())

    def measure(self, call_id, options):
        with threadpool_limits(1):
            return measure_best_time(self.prepared_calls[call_id], **options)


def main():
    worker = Worker()
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as responses:
        # Output printed by a peer would corrupt the responses.
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        while sys.stdin.buffer.peek(1):
            method_name, *arguments = pickle.load(sys.stdin.buffer)
            pickle.dump(getattr(worker, method_name)(*arguments), responses)
            responses.flush()


if __name__ == "__main__":
    main()
