"""The progress bar for the kernel compilation that the first command after an installation triggers."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from regime_service.cli.terminal import show_progress
lazy from regimes.kernels.cache import count_cached_kernels
lazy from regimes.kernels.compilation import observe_compilation

DEFAULT_FIT_KERNEL_COUNT = 19  # the other model types need about as many


@contextmanager
def show_compilation_progress() -> Iterator[None]:
    """Show a progress bar from the first compilation within the block, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    update_bar: Callable[[float, float], None] | None = None
    initial_count = count_cached_kernels()

    def report_progress() -> None:
        nonlocal update_bar
        update_bar = update_bar or stack.enter_context(show_progress("Compiling"))
        # Counting cache entries includes those that the background process has compiled.
        completed = count_cached_kernels() - initial_count
        update_bar(completed, max(DEFAULT_FIT_KERNEL_COUNT, completed + 1))

    with ExitStack() as stack, observe_compilation(report_progress):
        yield
