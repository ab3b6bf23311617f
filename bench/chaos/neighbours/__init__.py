"""The stand-ins for other services, which run in the runner's own process."""

import os
import sys
from pathlib import Path

# Some are the tests' fakes.
sys.path.append(str(Path(__file__).resolve().parents[3]))
# The runner forks only to start other programs, for which gRPC need prepare nothing.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
