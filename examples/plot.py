"""Draws one model's energy against its time, with a line for each batch size and a point for each power limit.

Usage: plot.py JOB_FOLDER
"""

import sys

import matplotlib.pyplot as plt
import pandas as pd

estimates = pd.read_csv(f"{sys.argv[1]}/estimates.csv").dropna(subset="energy_j")
for size, rows in estimates.sort_values("power_limit_w").groupby("batch_size"):
    plt.plot(rows.time_s, rows.energy_j, "o-", label=f"batch {size}")
plt.gca().set(xlabel="time (s)", ylabel="energy (J)")
plt.legend()
plt.savefig("energy-and-time.png")
print(f"drawn: {len(estimates)} points at {estimates.batch_size.nunique()} batch sizes")
