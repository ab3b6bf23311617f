"""Usage: python -m accelyard.simulation.tools ROOT TOOL [ARGUMENT]..."""

import sys
from importlib import import_module
from pathlib import Path

from accelyard.simulation.tools import TOOLS, Toolbox

root, name, *arguments = sys.argv[1:]
module = import_module(f"accelyard.simulation.tools.{TOOLS[name]}")
getattr(module, name.replace("-", "_"))(Toolbox(Path(root)), arguments)
