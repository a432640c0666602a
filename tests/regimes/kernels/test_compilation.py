"""The on-disk kernel cache, exercised in subprocesses on a copy of the library."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import regimes
from regimes.kernels.cache import read_kernel_sources

EXAMPLE_MODULE = """
from regimes.kernels.compilation import kernel
from regimes.kernels.inlined import scale

@kernel
def apply_scale(x):
    return scale(x)

print(apply_scale(21))
"""
INLINED_MODULE = """
from regimes.kernels.compilation import kernel

@kernel
def scale(x):
    return {factor} * x
"""


class Installation:
    """A copy of the library with one extra kernel, which inlines a kernel from another file."""

    def __init__(self, directory):
        self.directory, self.package = directory, directory / "site" / "regimes"
        shutil.copytree(Path(regimes.__file__).parent, self.package, ignore=shutil.ignore_patterns("__pycache__"))
        (self.package / "example.py").write_text(EXAMPLE_MODULE)
        self.set_factor(2)

    def set_factor(self, factor):
        (self.package / "kernels" / "inlined.py").write_text(INLINED_MODULE.format(factor=factor))

    def make_read_only(self):
        """Block the package's and the user's cache directories with files, which stop root too."""
        (self.package / "__pycache__").touch()
        (self.directory / "home").touch()

    def run_kernel(self, **variables):
        """Return the kernel's result, and how many times the process logged that it was compiling."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_CACHE")} | {
            "PYTHONPATH": str(self.package.parent),
            "PYTHONDONTWRITEBYTECODE": "1",
            "HOME": f"{self.directory}/home",
            "XDG_CACHE_HOME": f"{self.directory}/home/cache",
            "TMPDIR": str(self.directory),
            **variables,
        }
        command = [sys.executable, "-c", "import regimes.example"]
        process = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return int(process.stdout), process.stderr.count("Compiling")


@pytest.fixture
def installation(tmp_path):
    return Installation(tmp_path)


@pytest.mark.parametrize("uses_cache_variable", [False, True])
def test_upgrading_an_inlined_kernel_recompiles_its_callers_and_removes_old_entries(installation, uses_cache_variable):
    variables = {"NUMBA_CACHE_DIR": str(installation.directory / "cache")} if uses_cache_variable else {}
    assert installation.run_kernel(**variables) == (42, 1)
    old_entries = set(installation.directory.rglob("*.nbc"))
    (installation.package / "kernels" / "__pycache__").mkdir()
    (released_entry := installation.package / "kernels" / "__pycache__" / "linear.solve-10.py313.1.nbc").touch()

    installation.set_factor(3)

    assert installation.run_kernel(**variables) == (63, 1)
    assert old_entries and not any(path.exists() for path in [*old_entries, released_entry])


def test_upgrading_a_file_without_kernels_keeps_the_cache(installation):
    assert installation.run_kernel() == (42, 1)
    with (installation.package / "recipe.py").open("a") as file:
        file.write("# A comment.\n")
    assert installation.run_kernel() == (42, 0)


def test_read_only_installation_caches_in_a_private_temporary_directory(installation, tmp_path):
    installation.make_read_only()
    assert [installation.run_kernel(), installation.run_kernel()] == [(42, 1), (42, 0)]
    assert (tmp_path / f"regimes-kernels-{os.getuid()}").stat().st_mode & 0o777 == 0o700


def test_world_writable_temporary_directory_is_not_used(installation, tmp_path):
    installation.make_read_only()
    shared_directory = tmp_path / f"regimes-kernels-{os.getuid()}"
    shared_directory.mkdir()
    shared_directory.chmod(0o777)
    assert installation.run_kernel() == (42, 1)
    assert not any(shared_directory.iterdir())


def test_kernels_read_globals_only_from_hashed_sources():
    """Numba freezes the value of each global into the machine code, so its source file must be in the cache key."""
    sources, root = read_kernel_sources(), Path(regimes.__file__).parents[1]
    imported_names = set()
    for source in sources.values():
        tree = ast.parse(source)
        modules = {
            alias.asname or alias.name: node.module
            for node in tree.body
            if isinstance(node, ast.ImportFrom) and node.module.startswith("regimes")
            for alias in node.names
        }
        for function in ast.walk(tree):
            if any(ast.unparse(node).startswith("kernel") for node in getattr(function, "decorator_list", ())):
                names = {node.id for statement in function.body for node in ast.walk(statement) if hasattr(node, "id")}
                imported_names |= {(modules[name], name) for name in names & modules.keys()}
    unhashed = {module for module, _ in imported_names if root / f"{module.replace('.', '/')}.py" not in sources}
    assert imported_names and unhashed <= {"regimes.arrays"}  # which holds only type aliases
