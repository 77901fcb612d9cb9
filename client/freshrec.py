"""Makes `import freshrec` load the whole product if it is installed, and otherwise the client's share of it.

That share lies in freshrec_client/, so the two distributions have no file in common: either can be installed,
upgraded or removed without harm to the other. Python prefers a package to a module of the same name, so this file is
not even read when the product is installed beside it.
"""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

folders = [*sys.path, str(Path(__file__).with_name("freshrec_client"))]
specs = (PathFinder.find_spec("freshrec", [folder]) for folder in folders)
package = next(spec for spec in specs if spec and spec.origin and spec.submodule_search_locations)
sys.modules["freshrec"] = module_from_spec(package)
package.loader.exec_module(sys.modules["freshrec"])
