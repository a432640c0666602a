"""An import hook through which `pickle` finds classes that have been moved or renamed."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

# Former module -> former name -> current object. The callables defer the imports until a pickle needs them.
type FormerNames = dict[str, Callable[[], dict[str, object]]]


def register_former_names(package: str, former_names: FormerNames) -> None:
    """Make `former_names`, whose module names are relative to `package`, resolvable."""
    sys.meta_path.insert(0, _FormerNameImporter({f"{package}.{name}": load for name, load in former_names.items()}))


class _FormerNameImporter(MetaPathFinder, Loader):
    """Gives each former module a `__getattr__` for its former names, and supplies the modules that were removed."""

    def __init__(self, former_names: FormerNames) -> None:
        self._former_names = former_names
        self._packages = {name.rsplit(".", depth)[0] for name in former_names for depth in range(1, name.count("."))}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._former_names and name not in self._packages:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:  # A removed package can leave a directory of bytecode behind.
            return ModuleSpec(name, self, is_package=True)
        if name in self._former_names:
            vars(spec.loader)["create_module"] = self.create_module
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = ModuleType(spec.name)
        vars(module)["__getattr__"] = partial(self._resolve_name, spec.name)
        return module

    def exec_module(self, module: ModuleType) -> None:
        """A removed module has no code."""

    def _resolve_name(self, module_name: str, name: str) -> object:
        # Tools that inspect modules ask for attributes such as `__wrapped__`, which must not trigger imports.
        if not name.startswith("__") and (current := self._former_names.get(module_name, dict)().get(name)):
            return current
        raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
