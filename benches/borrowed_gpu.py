"""Runs the self-test and the GPU benchmarks in under ten minutes, changes no setting, and writes one file.

docs/gpus.md says what to install first.
"""

import argparse
import contextlib
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import IO

HERE = Path(__file__).parent
# Each part may also use what those before it have left.
SECONDS = {"The self-test": 70, "Fine-tuning": 130, "Kernels": 140, "ResNet-18": 150, "The CIFAR recipe": 90}
SECONDS_TO_END = 3
KERNEL_CASES = ["resnet50", "transformer"]


def run(command: list[str], output: IO[str], deadline: float) -> str:
    """Returns how it has ended. At the deadline or an interrupt, it is ended with all that it has started."""
    variables = {**os.environ, "LEANBURN_POWER_CONTROL": "off", "PYTHONUNBUFFERED": "1"}
    # A shared history would get the benchmarks' runs.
    variables.pop("LEANBURN_STORE", None)
    try:
        process = subprocess.Popen(
            command, stdout=output, stderr=subprocess.STDOUT, env=variables, start_new_session=True
        )
    except OSError as error:
        return f"could not start: {error}"
    try:
        code = process.wait(deadline - time.monotonic())
        return f"failed, with the exit code {code}" if code else "passed"
    except subprocess.TimeoutExpired:
        return "ran out of time"
    finally:
        for ending in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, ending)
                process.wait(SECONDS_TO_END)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", default="leanburn-gpu.txt", help="the file to write")
    parser.add_argument(
        "--gpu", default=os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0], help="its index or UUID"
    )
    parser.add_argument("--data", type=Path, default=HERE.parent / "datasets/cifar-10-batches-bin", help="CIFAR-10")
    args, deadline, endings = parser.parse_args(), time.monotonic(), []
    os.environ["CUDA_VISIBLE_DEVICES"] = args.gpu
    # A part is in a session of its own, and would go on using the GPU after this script had been ended.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)

    try:
        output = Path(args.output).open("w", buffering=1)  # noqa: SIM115 (the block below closes it)
    except OSError as error:
        parser.error(f"{error}. Give another --output.")
    with output, tempfile.TemporaryDirectory() as results:
        commands = [
            ["leanburn", "doctor", "--self-test", "--seconds", "45", "--format", "json"],
            [sys.executable, str(HERE / "gpu_fine_tune.py"), "--dir", results],
            [sys.executable, str(HERE / "kernels/side_by_side.py"), "--device", "cuda", "--cases", *KERNEL_CASES],
            [sys.executable, str(HERE / "cifar_speed.py")],
        ]
        if args.data.is_dir():
            commands.append([sys.executable, str(HERE / "cifar_recipe.py"), str(args.data)])
        print(f"{platform.platform()}, Python {platform.python_version()}, {os.cpu_count()} cores", file=output)
        for (name, seconds), command in zip(SECONDS.items(), commands):
            deadline += seconds
            print(f"\n== {name}", file=output)
            endings.append(run(command, output, deadline))
            for stream in (output, sys.stdout):
                print(f"{name} {endings[-1]}.", file=stream, flush=True)
    print(f"The results are in {args.output}. Please send that file in, whether or not all has passed.")
    sys.exit(set(endings) != {"passed"})


if __name__ == "__main__":
    main()
