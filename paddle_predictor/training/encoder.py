"""The encoder that maps phone ids to hidden states."""

from __future__ import annotations

import numpy as np

from paddle_predictor import fast_path
from paddle_predictor._utils.arrays import to_tensor
from paddle_predictor._utils.expansion import gather_per_row
from paddle_predictor._utils.tensors import get_size, make_constant, make_full_like, make_range
from paddle_predictor.conv_stack import build_conv_blocks, run_conv_stack
from paddle_predictor.training.inventory import Inventory, split_tone
import paddle
from paddle import Tensor, nn


class PhoneEncoder(nn.Layer):
    """Embeddings of phone, tone and speaker, followed by residual convolutions with a BiLSTM in the middle.

    Args:
        hidden_size: The number of channels of the embeddings and hidden states.
        inventory: The phones and speakers of the corpus.
        block_count: The number of residual convolution blocks.
        kernel_size: The kernel size of the convolutions.
        dropout_rate: The dropout probability in the blocks and before the BiLSTM.
        phone_dropout_rate: The probability of dropping a phone's whole embedding.
    """

    def __init__(
        self,
        hidden_size: int,
        inventory: Inventory,
        block_count: int,
        kernel_size: int,
        dropout_rate: float,
        phone_dropout_rate: float,
    ) -> None:
        super().__init__()
        # For each phone id, the embedding indices of its base phone and of its tone.
        bases, tones = zip(*map(split_tone, inventory.phones))
        self.base_indices = np.unique(bases, return_inverse=True)[1].astype("int64")
        self.tone_indices = np.unique(tones, return_inverse=True)[1].astype("int64")
        initializer = nn.initializer.Normal(std=0.5)
        self.phones = nn.Embedding(len(set(bases)), hidden_size, weight_attr=initializer)
        self.tones = nn.Embedding(len(set(tones)), hidden_size, weight_attr=initializer)
        self.speakers = nn.Embedding(len(inventory.speakers), hidden_size, weight_attr=initializer)
        self.speakers.weight.set_value(self.speakers.weight * 0.2)
        self.phone_dropout = nn.Dropout(phone_dropout_rate, axis=[0, 1])
        self.blocks = nn.LayerList(
            _ConvBlock(hidden_size, kernel_size, dropout_rate) for _ in range(block_count)
        )
        self.dropout = nn.Dropout(dropout_rate)
        # The forward and the backward LSTM. Their names are keys in the `weights.npz` of saved models.
        self.onwards = nn.LSTM(hidden_size, hidden_size // 2)
        self.backwards = nn.LSTM(hidden_size, hidden_size - hidden_size // 2)

    def forward(self, phones: Tensor, padding: Tensor | None, speaker: Tensor) -> Tensor:
        """Encode a batch.

        Args:
            phones: Phone ids (B, T).
            padding: A boolean mask (B, T) that is true on the padding at the end of each row, or None.
            speaker: Speaker ids (B,).

        Returns:
            Hidden states (B, T, hidden_size).
        """
        base_embeddings = self.phones(to_tensor(self.base_indices, phones))
        tone_embeddings = self.tones(to_tensor(self.tone_indices, phones))
        hs = nn.functional.embedding(phones, base_embeddings + tone_embeddings)
        if self.training and self.phone_dropout.p:
            hs = self.phone_dropout(hs)
        hs = hs + self.speakers(speaker).unsqueeze(1)
        for index, block in enumerate(self.blocks):
            hs = hs + block(hs, padding)
            if index == len(self.blocks) // 2:
                hs = hs + self._run_bilstm(self.dropout(hs), _compute_reverse_indices(phones, padding))
        return hs

    def _run_bilstm(self, hs: Tensor, reverse_indices: Tensor) -> Tensor:
        states = fast_path.run_bilstm(self.onwards, self.backwards, hs, reverse_indices)
        if states is not None:
            return states
        forward_states, _ = self.onwards(hs)
        backward_states, _ = self.backwards(gather_per_row(hs, reverse_indices))
        return paddle.concat([forward_states, gather_per_row(backward_states, reverse_indices)], 2)


class _ConvBlock(nn.Layer):
    """One convolution block of the predictors, followed by a projection."""

    def __init__(self, hidden_size: int, kernel_size: int, dropout_rate: float) -> None:
        super().__init__()
        self.conv = build_conv_blocks(hidden_size, 1, hidden_size, kernel_size, dropout_rate)
        self.linear = nn.Linear(hidden_size, hidden_size)
        # A residual block that starts near the identity converges several epochs sooner.
        self.linear.weight.set_value(self.linear.weight * 0.2)

    def forward(self, hs: Tensor, padding: Tensor | None) -> Tensor:
        return run_conv_stack(self.conv, self.linear, hs, padding)


def _compute_reverse_indices(phones: Tensor, padding: Tensor | None) -> Tensor:
    """Return indices (B, T) that reverse each row within its length, which an ONNX LSTM does not receive."""
    valid_mask = make_full_like(phones, 1) if padding is None else (~padding).astype("int64")
    steps = make_range(get_size(phones, 1), phones).unsqueeze(0)
    last_steps = valid_mask.sum(1, keepdim=True) - make_constant(1, steps)
    return steps + valid_mask * (last_steps - steps - steps)
