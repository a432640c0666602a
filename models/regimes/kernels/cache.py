"""The directory that holds compiled kernels.

Numba invalidates a cached kernel only when that kernel's own file changes, although its machine code includes the
kernels and constants that it takes from other files. So the directory is named for a hash of all kernel sources.
"""

import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

lazy from platformdirs import user_cache_path

_INLINED_FILES = ("constants.py", "jump_odds.py")  # compiled into kernels, although they import no kernel module
_PACKAGE_DIRECTORY = Path(__file__).parent.parent


def read_kernel_sources() -> dict[Path, bytes]:
    """Read the library files that can affect machine code: `kernels/`, the files that import it, and the constants."""
    sources = {path: path.read_bytes() for path in sorted(_PACKAGE_DIRECTORY.rglob("*.py"))}
    return {
        path: source
        for path, source in sources.items()
        if b"from regimes.kernels" in source or path.parent.name == "kernels" or path.name in _INLINED_FILES
    }


@cache
def get_cache_directory() -> Path | None:
    """Return the cache directory for the installed kernel sources, or None if no location is writable.

    Creating it removes this installation's directories for other versions of the sources.
    """
    source_hash = _hash_bytes(b"\0".join(read_kernel_sources().values()))
    installation_name = f"regimes-{_hash_bytes(bytes(_PACKAGE_DIRECTORY))}"
    for root in _iterate_cache_roots():
        directory = root / installation_name / source_hash
        with suppress(OSError):
            if not directory.is_dir():
                directory.mkdir(parents=True, exist_ok=True)
                _remove_outdated_entries(directory)
            tempfile.TemporaryFile(dir=directory).close()
            return directory
    return None


def count_cached_kernels() -> int:
    """Return the number of kernels in the cache directory."""
    directory = get_cache_directory()
    return len(list(directory.rglob("*.nbi"))) if directory else 0


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _iterate_cache_roots() -> Iterator[Path]:
    """Yield the candidate locations, in order of preference."""
    if configured_root := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(configured_root)
    yield _PACKAGE_DIRECTORY / "__pycache__"
    yield user_cache_path("regimes")
    with suppress(OSError):
        temporary_root = Path(tempfile.gettempdir()) / f"regimes-kernels-{os.getuid()}"
        temporary_root.mkdir(mode=0o700, exist_ok=True)
        # Cached code is executed, so a directory that another user can write to is not safe.
        status = temporary_root.lstat()
        if (status.st_mode, status.st_uid) == (stat.S_IFDIR | 0o700, os.getuid()):
            yield temporary_root


def _remove_outdated_entries(current_directory: Path) -> None:
    for directory in current_directory.parent.iterdir():
        if directory != current_directory:
            shutil.rmtree(directory, ignore_errors=True)
    # Releases up to 0.2.0 cached each kernel beside its module, and pip does not remove those files.
    for path in _PACKAGE_DIRECTORY.rglob("__pycache__/*.nb[ic]"):
        with suppress(OSError):
            path.unlink()
