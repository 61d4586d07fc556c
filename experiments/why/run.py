"""The pictures and figures of README.md: python -m experiments.why.run [NAME ...]"""

import sys

from experiments.why import landscape, norms, smoothing, speed, warm_up
from t2t.backends import devices

EXPERIMENTS = {
    module.__name__.rpartition(".")[2]: module.run
    for module in (warm_up, landscape, norms, smoothing, speed)
}

if __name__ == "__main__":
    devices.make_mesh()
    for name in sys.argv[1:] or EXPERIMENTS:
        EXPERIMENTS[name]()
