"""Kills one process of the train example, and checks that the job ends and then resumes.

The resumed job must reach the very weights that one process reaches with no interruption.
Usage: training.py TRAIN MPIRUN...
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

PATIENCE_S = 120
FURTHER_STEPS = 50


def kill_a_rank(command: list[str], checkpoint: Path) -> None:
    """Starts a long job, and kills its rank 1 once there is a checkpoint."""
    ids = checkpoint.parent
    note_id = f'echo $$ > {ids}/rank$OMPI_COMM_WORLD_RANK; exec "$@"'
    launcher = command[: command.index("-n") + 2]
    wrapped = [*launcher, "sh", "-c", note_id, "sh", *command[len(launcher) :]]
    with subprocess.Popen(
        [*wrapped, "--steps", "1000000"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as job:
        try:
            deadline = time.monotonic() + PATIENCE_S
            while not checkpoint.exists():
                assert job.poll() is None and time.monotonic() < deadline, "no checkpoint came"
                time.sleep(0.02)
            os.kill(int((ids / "rank1").read_text()), signal.SIGKILL)
            _, errors = job.communicate(timeout=PATIENCE_S)
        finally:
            job.terminate()
    assert job.returncode != 0 and b"rank 1" in errors, errors


def main() -> None:
    train, *mpirun = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        shared = Path(scratch, "processes.safetensors")
        command = [*mpirun, "-n", "2", train, "--mpi", "--checkpoint", str(shared)]
        kill_a_rank(command, shared)

        reached = int(load_file(shared)["step"])
        resumed = [*command, "--steps", str(FURTHER_STEPS)]
        printed = subprocess.check_output(resumed, text=True, timeout=PATIENCE_S)
        assert f"Resuming at step {reached} " in printed, printed

        # The example makes two runs of the steps that it is given.
        alone = Path(scratch, "alone.safetensors")
        steps = reached // 2 + FURTHER_STEPS
        subprocess.check_output([train, "--checkpoint", alone, "--steps", str(steps)])
        np.testing.assert_equal(load_file(shared), load_file(alone))
    print(f"killed after step {reached}, and resumed to the weights of one process")


if __name__ == "__main__":
    main()
