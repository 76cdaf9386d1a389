"""Time `fit_simreg` for adam.py, with whichever lgpomdp is on the path.

Each input line holds the sequence length, the batch size and the number of Adam steps, and each
output line the CPU seconds. This file must also run on the older Python of the earlier release.
"""

import sys
import time

import numpy as np

import lgpomdp as lg


def main(data_path: str) -> None:
    data = dict(np.load(data_path))
    for line in sys.stdin:
        length, batch_size, step_count = map(int, line.split())
        y, u = data["y"][:, :length], data["u"][:, :length]
        start_time = time.process_time()
        lg.fit_simreg(y, u, A0=data["A0"], steps=step_count, batch_size=batch_size)
        print(time.process_time() - start_time, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
