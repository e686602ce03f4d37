"""Acts on a module as soon as the workload has imported it. That may have variables to set first."""

import sys
from typing import Any, Callable


def when_imported(wanted: str, then: Callable[[Any], Any]) -> None:
    class Finder:
        @staticmethod
        def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
            if name != wanted:
                return None
            later = (
                finder for finder in sys.meta_path[sys.meta_path.index(Finder) + 1 :] if hasattr(finder, "find_spec")
            )
            spec: Any = next(filter(None, (finder.find_spec(name, path) for finder in later)), None)
            if spec and spec.loader:
                load = spec.loader.exec_module

                def exec_module(module: Any) -> None:
                    load(module)
                    if module.__name__ == wanted:  # a loader may serve several
                        then(module)

                spec.loader.exec_module = exec_module
            return spec

    if wanted in sys.modules:
        then(sys.modules[wanted])
    else:
        sys.meta_path.insert(0, Finder)
