"""PyTorch's one-call encoder layers, which the backend takes apart."""

import pytest
import torch
from torch import nn

from polyevo.torch import extract_tasks

PADDING = torch.arange(7) >= torch.tensor([[7], [3], [0]])  # the last sample has no key
CAUSAL = nn.Transformer.generate_square_subsequent_mask(7)


@pytest.fixture(autouse=True)
def _inference():
    torch.compiler.reset()
    with torch.no_grad():
        yield


@pytest.mark.parametrize(
    ("settings", "masks"),
    [
        ({}, {}),
        ({"norm_first": True, "activation": "gelu"}, {"src_key_padding_mask": PADDING}),
        ({"layer_norm_eps": 0.1}, {"src_mask": CAUSAL}),
        ({}, {"src_mask": CAUSAL.isinf(), "src_key_padding_mask": PADDING}),
    ],
)
def test_an_encoder_layer_gives_eager_results(settings, masks):
    layer, x = nn.TransformerEncoderLayer(16, 4, 24, batch_first=True, **settings).eval(), torch.randn(3, 7, 16)
    for parameter in layer.parameters():
        parameter.normal_(0, 0.3)
    compiled = torch.compile(layer, backend="polyevo", options={"autogen_policy": "disabled"})
    torch.testing.assert_close(compiled(x, **masks), layer(x, **masks), equal_nan=True)


def test_the_products_of_an_encoder_layer_can_be_kernels():
    layer = nn.TransformerEncoderLayer(16, 4, 24, batch_first=True).eval()
    operators = {name for task in extract_tasks(layer, (torch.randn(3, 7, 16),)) for name in task.operators}
    assert operators >= {"addmm", "native_layer_norm", "_scaled_dot_product_flash_attention_for_cpu"}


@pytest.mark.parametrize(
    "keywords", [{}, {"need_weights": False}, {"average_attn_weights": False, "key_padding_mask": PADDING}]
)
def test_attention_gives_eager_results(keywords):
    attention, x = nn.MultiheadAttention(16, 2, batch_first=True).eval(), torch.randn(3, 7, 16)
    attention.in_proj_bias.normal_()

    def attend(x):
        return attention(x, x, x, **keywords)

    compiled = torch.compile(attend, backend="polyevo", options={"autogen_policy": "disabled"})
    torch.testing.assert_close(compiled(x), attend(x), equal_nan=True)


def test_a_mask_that_eager_mode_refuses_is_refused():
    layer, x = nn.TransformerEncoderLayer(16, 4, 24, batch_first=True).eval(), torch.randn(3, 7, 16)
    for run in layer, torch.compile(layer, backend="polyevo"):
        with pytest.raises(RuntimeError, match="mask shape"):
            run(x, src_key_padding_mask=PADDING[:1])
