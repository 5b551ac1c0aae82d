"""Public names that are imported on first use, to keep `import gpusvm` fast."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any


def create_lazy_exports(
    package: str, modules: dict[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list], list[str]]:
    """Return the `__getattr__`, `__dir__` and `__all__` of `package`.

    `modules` maps each submodule to the space-separated names that the package exports from it.
    """
    module_by_name = {name: module for module, names in modules.items() for name in names.split()}
    namespace = vars(sys.modules[package])

    def get_attribute(name: str) -> Any:
        if name in module_by_name:
            namespace[name] = getattr(import_module(f"{package}.{module_by_name[name]}"), name)
            return namespace[name]
        if name in modules:
            return import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return get_attribute, lambda: sorted({*namespace, *module_by_name}), list(module_by_name)
