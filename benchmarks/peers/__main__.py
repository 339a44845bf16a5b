"""Run a peer as a script: `python benchmarks/peers peers.table:TablePeer.fit_file ARGUMENT…`."""

import sys
from pathlib import Path
from pkgutil import resolve_name

sys.path[0] = str(Path(__file__).parents[1])
resolve_name(sys.argv[1])(*sys.argv[2:])
