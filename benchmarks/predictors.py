"""The predictors against PaddleSpeech, PyTorch, paddle.inference and onnxruntime."""

from functools import partial
from statistics import geometric_mean

import torch
from harness import (
    PACKAGES,
    THREAD_COUNT,
    check_same_results,
    create_sessions,
    format_speedup,
    print_row,
    time_call,
    time_candidates,
)
from helpers import to_tensor
from predictor_cases import (
    NETWORKS,
    Network,
    build_predictor,
    make_inference_call,
    make_inputs,
    make_training_step,
    start_process,
)
from torch.nn import functional

BATCH_CASES = ["batch 32", "batch 64"]
CASES = ["20 tokens", "100 tokens", "800 tokens", *BATCH_CASES]
OTHER_NETWORKS = [
    Network(16, 1, 16, 3),
    Network(50, 2, 70, 3),
    Network(80, 3, 100, 7),
    Network(192, 2, 192, 1),
    Network(250, 4, 330, 5),
    Network(200, 2, 300, 9),
    Network(512, 2, 1024, 9),
]
OTHER_CASES = ["1 token", "9 tokens", "45 tokens", "700 tokens", "10000 tokens"]
torch.set_num_threads(THREAD_COUNT)


class TorchPredictor(torch.nn.Module):
    """The network of a Paddle `VariancePredictor`, with its weights, in PyTorch."""

    def __init__(self, source):
        super().__init__()
        self.weights = torch.nn.ParameterList([torch.tensor(p.numpy()) for p in source.parameters()])

    def forward(self, xs, mask):
        *block_parameters, linear_weight, linear_bias = self.weights
        for start in range(0, len(block_parameters), 4):
            weight, bias, gamma, beta = block_parameters[start : start + 4]
            xs = functional.conv1d(xs.transpose(1, 2), weight, bias, padding=weight.shape[2] // 2)
            xs = functional.layer_norm(xs.relu().transpose(1, 2), gamma.shape, gamma, beta)
            xs = functional.dropout(xs, 0.5, self.training)
        return (xs @ linear_weight + linear_bias).masked_fill(mask, 0)


class RemoteCall:
    """A candidate that runs PaddleSpeech's predictor in the process of `executor`."""

    def __init__(self, executor, network, case):
        self.submit = partial(executor.submit, run_paddlespeech, network, case)

    def __call__(self):
        return self.submit(is_timed=False).result()

    def time_call(self):
        return self.submit(is_timed=True).result()


def run_paddlespeech(network, case, is_timed):
    call = make_inference_call(build_predictor("PaddleSpeech", network), *make_inputs(network, case))
    return time_call(call) if is_timed else call().numpy()


def run_session(session, feed):
    return session(feed)[0]


def benchmark_inference():
    """Print milliseconds per call, and the speedup over the fastest peer."""
    mkl_hint_process = start_process(MKL_DEBUG_CPU_TYPE="5")
    speedups = {name: {} for name in PACKAGES}
    for network in NETWORKS:
        layers = {name: build_predictor(name, network) for name in PACKAGES}
        current, original = layers["current"], build_predictor("PaddleSpeech", network)
        input_specs = [([-1, -1, network.idim], "float32", "xs"), ([-1, -1, 1], "bool", "mask")]
        paddle_session, onnx_session = create_sessions(build_predictor("PaddleSpeech", network), input_specs)
        torch_module = TorchPredictor(original).eval()
        for case in CASES:
            xs, mask = make_inputs(network, case)
            feed = {"xs": xs, "mask": mask}
            peers = {
                "PaddleSpeech": make_inference_call(original, xs, mask),
                "with MKL hint": RemoteCall(mkl_hint_process, network, case),
                "PyTorch": torch.inference_mode()(
                    partial(torch_module, torch.tensor(xs), torch.tensor(mask))
                ),
                "paddle.inference": partial(run_session, paddle_session, feed),
                "onnxruntime": partial(run_session, onnx_session, feed),
            }
            # The peers read the padding, so the results agree only without isolation.
            current.isolate_padding = False
            check_same_results({"current": make_inference_call(current, xs, mask), **peers})
            current.isolate_padding = True
            calls = {name: make_inference_call(layer, xs, mask) for name, layer in layers.items()}
            calls["current, grad on"] = partial(current, to_tensor(xs), to_tensor(mask))
            milliseconds = time_candidates({**calls, **peers}, check=False)
            fastest_peer = min(peers, key=milliseconds.get)
            for name in layers:
                speedups[name][network, case] = milliseconds[fastest_peer] / milliseconds[name]
            speedup = format_speedup(milliseconds, fastest_peer)
            print_row(network=str(network), input=case, **milliseconds, vs_fastest=speedup)
    for name, by_row in speedups.items():
        overall = geometric_mean(by_row.values())
        on_batches = geometric_mean(speedup for (_, case), speedup in by_row.items() if case in BATCH_CASES)
        print(f"\nGeometric mean, {name}: {overall:.2f}x over all rows, {on_batches:.2f}x on batches.")


def benchmark_other_sizes():
    """Print the speedup over the baseline or, without one, over PaddleSpeech."""
    peer = "baseline" if "baseline" in PACKAGES else "PaddleSpeech"
    print(f"Milliseconds, and the speedup over {peer}.\n")
    for network in OTHER_NETWORKS:
        layers, cells = {name: build_predictor(name, network) for name in ("current", peer)}, {}
        for case in OTHER_CASES:
            inputs = make_inputs(network, case)
            calls = {name: make_inference_call(layer, *inputs) for name, layer in layers.items()}
            milliseconds = time_candidates(calls)
            cells[case] = f"{milliseconds['current']:.2f}, {format_speedup(milliseconds, peer)}"
        print_row(network=str(network), **cells)


def run_torch_step(module, xs, mask):
    module(xs.detach().requires_grad_(), mask).square().mean().backward()
    module.zero_grad()


def benchmark_training():
    """Print milliseconds per forward and backward pass. Dropout masks differ, so results are not compared."""
    for network in NETWORKS:
        for case in BATCH_CASES:
            steps = {name: make_training_step(name, network, case) for name in [*PACKAGES, "PaddleSpeech"]}
            torch_module = TorchPredictor(build_predictor("PaddleSpeech", network))
            steps["PyTorch"] = partial(
                run_torch_step, torch_module, *map(torch.tensor, make_inputs(network, case))
            )
            milliseconds = time_candidates(steps, check=False)
            speedup = format_speedup(milliseconds, "PyTorch")
            print_row(network=str(network), input=case, **milliseconds, vs_PyTorch=speedup)
