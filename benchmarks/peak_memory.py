"""Runs `paddle-predictor` with this script's arguments, and prints its peak memory in kB."""

import resource
import subprocess
import sys

command = [sys.executable, "-m", "paddle_predictor", *sys.argv[1:]]
subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
