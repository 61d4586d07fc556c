"""The process of one stage: python -m t2t.tools.verify STAGE FOLDER."""

import sys
from pathlib import Path

from t2t.tools.verify.stages import run_in_this_process

run_in_this_process(sys.argv[1], Path(sys.argv[2]))
