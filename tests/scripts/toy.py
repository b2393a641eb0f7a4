"""A pretend training for the launcher. A model takes 3 epochs, and more at large batch sizes."""

import os
import sys
import time

import leanburn

# After this epoch it makes the file "paused-RUN", and waits for the file "go".
PAUSE_AFTER = int(os.environ.get("PAUSE_AFTER", "0"))
STEP_SECONDS = float(os.environ.get("STEP_SECONDS", "0"))

run = leanburn.connect()
needed = int(os.environ.get("EPOCHS", "0")) or 3 + run.batch_size // 256
for epoch in run.epochs():
    for _ in epoch.batches(range(25_600 // run.batch_size)):
        if STEP_SECONDS:
            time.sleep(STEP_SECONDS)
    epoch.report(epoch.number / needed)
    sys.stdout.write(f"{run.number} {epoch.number}\n")
    sys.stdout.flush()
    if epoch.number == PAUSE_AFTER and not os.path.exists("go"):
        open(f"paused-{run.number}", "w").close()
        deadline = time.monotonic() + 120
        while not os.path.exists("go") and time.monotonic() < deadline:
            time.sleep(0.02)
