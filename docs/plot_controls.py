"""Plot the effect of six prosody controls on one utterance. This script generates controls.png."""

import argparse

from matplotlib.figure import Figure

from paddle_predictor import load_model, predict

PHONES = "DH AH0 F ER1 S T B UH1 K S sp W ER0 P R IH1 N T IH0 D"
# The title, the plotted feature and the keyword arguments of `predict` for each panel.
PANELS = [
    ("alpha=1.4", "frames", {"alpha": 1.4}),
    ("a pause of 0.7 seconds", "frames", {"pause": {"sp": 0.7}}),
    ("total_frames=110", "frames", {"total_frames": 110}),
    ("pitch_shift=4", "pitch_hz", {"pitch_shift": 4}),
    ("pitch_range=0", "pitch_hz", {"pitch_range": 0}),
    ("energy_scale=1.5", "energy", {"energy_scale": 1.5}),
]


def plot_controls(model_directory: str, output_path: str) -> None:
    """Plot each panel's feature with and without its controls, and save the figure to `output_path`."""
    model = load_model(model_directory)
    figure = Figure((10, 5), layout="constrained")
    for axes, (title, feature, panel_controls) in zip(figure.subplots(2, 3, sharex=True).flat, PANELS):
        for label, color, controls in (("plain", "0.6", {}), ("controlled", "C0", panel_controls)):
            (prediction,) = predict(model, PHONES, **controls)
            # An unvoiced phone has a pitch of 0, and NaN leaves a gap in the line.
            values = [phone[feature] or float("nan") for phone in prediction.phones]
            boundaries = [0] + [phone["end"] for phone in prediction.phones]
            axes.stairs(values, boundaries, baseline=None, color=color, label=label)
        axes.set(title=title, ylabel=feature)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.supxlabel("seconds")
    figure.savefig(output_path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_directory", help="a model that was trained on English audio")
    parser.add_argument("output_path", help="the image file to write")
    args = parser.parse_args()
    plot_controls(args.model_directory, args.output_path)
