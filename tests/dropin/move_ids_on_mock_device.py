"""Move `PhoneIds` between the mock device and the CPU, and print a report on each result as JSON."""

import json
import zlib  # noqa: F401  Paddle 2.6.2 can crash unless zlib is imported first.

import numpy as np

from paddle_predictor.dropin.controllers.text_context import TextContext, attach_context, make_text
from paddle_predictor.text.tokenized_text import TokenizedText
import paddle

paddle.set_device("stand_in")
context = TextContext(make_text(""), TokenizedText.from_phone_ids([np.array([1]), np.array([4, 9, 2])]))
ids = attach_context(paddle.to_tensor([4, 9, 2]), context, 1)
results = {
    "original": ids,
    "cpu": ids.cpu(),
    "to cpu": ids.clone().to("cpu"),
    "to device": ids.cpu().to("stand_in"),
}
report = {
    name: {
        "is_on_cpu": result.place.is_cpu_place(),
        "values": result.tolist(),
        "keeps_context": result.context is context and result.call_index == 1,
    }
    for name, result in results.items()
}
print(f"\n{json.dumps(report)}")
