"""The peak memory of the predictors' training step. It reads `/proc`, and so needs Linux."""

from pathlib import Path

from harness import PACKAGES, print_row
from predictor_cases import NETWORKS, make_training_step, start_process


def read_peak_megabytes():
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def measure_peak_increase(implementation, network, case):
    # A step on one token loads the libraries, whose fixed cost the table `startup` shows.
    make_training_step(implementation, network, "1 token")()
    run_step = make_training_step(implementation, network, case)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = read_peak_megabytes()
    run_step()
    run_step()
    return read_peak_megabytes() - before


def benchmark_memory():
    """Print by how many MB two steps raise a new process's peak, beside the baseline or else PaddleSpeech."""
    peer = "baseline" if "baseline" in PACKAGES else "PaddleSpeech"
    for network, case in [*((network, "batch 64") for network in NETWORKS), (NETWORKS[0], "batch 500")]:
        megabytes = {}
        for implementation in ("current", peer):
            with start_process() as executor:
                future = executor.submit(measure_peak_increase, implementation, network, case)
                megabytes[implementation] = future.result()
        print_row(network=str(network), input=case, **megabytes)
