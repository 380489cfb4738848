"""`python -m wgpu_ops.trial INDEX [plain]` prints the verdict on one of wgpu's adapters as JSON.

With "plain", Dawn is left out.
"""

import faulthandler
import json
import os
import sys
from dataclasses import asdict

from ..core.verdicts.processes import TIME_LIMIT
from .course import try_out

if __name__ == "__main__":
    # The parent ends a trial that hangs, unless it has been killed itself.
    faulthandler.dump_traceback_later(2 * TIME_LIMIT, exit=True)
    verdict = try_out(int(sys.argv[1]), with_dawn="plain" not in sys.argv[2:])
    print(f"\n{json.dumps(asdict(verdict))}", flush=True)
    os._exit(0)  # A job may be waiting, and drivers take a while to shut down.
