"""Train a small GPT, with LeakyReLU in the place of GELU, in eager mode and through polyevo. The losses agree.

python examples/small_gpt.py [--steps 60] [--policy aggressive | --tune SECONDS]
"""

import argparse
import copy
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from polyevo.torch import tune_model


class Block(nn.Module):
    def __init__(self, width, heads, dropout):
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.projection = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.LeakyReLU(0.1), nn.Linear(4 * width, width))
        self.dropout = nn.Dropout(dropout)

    def forward(self, x):
        parts = self.qkv(self.attention_norm(x)).chunk(3, dim=-1)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.dropout(self.projection(attended.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.mlp(self.mlp_norm(x)))


class GPT(nn.Module):
    def __init__(self, vocabulary=128, context=64, width=128, heads=4, layers=4, dropout=0.1):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        self.blocks = nn.Sequential(*(Block(width, heads, dropout) for _ in range(layers)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary)

    def forward(self, tokens, targets):
        x = self.tokens(tokens) + self.positions.weight[: tokens.shape[1]]
        logits = self.head(self.norm(self.blocks(x)))
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def train(model, batches):
    """The loss at each step. The seed gives every run the same dropout."""
    torch.manual_seed(1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    losses = []
    for batch in batches:
        loss = model(*batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def batches_of(text, steps, size=8, context=64):
    """Stretches of an ASCII text, each with the characters that follow."""
    codes = torch.tensor(list(text.encode("ascii")))
    windows = codes.unfold(0, context + 1, 1)[torch.randint(len(codes) - context, (steps, size))]
    return [(batch[:, :-1].contiguous(), batch[:, 1:].contiguous()) for batch in windows]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=60)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--policy", choices=["disabled", "mild", "medium", "aggressive"])
    choice.add_argument("--tune", type=float, metavar="SECONDS", help="tune first, and keep what is faster")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    model = GPT()
    batches = batches_of(Path(__file__).read_text(), arguments.steps)  # it learns its own source
    if arguments.tune is not None:
        print(tune_model(model, batches[0], seconds=arguments.tune))

    eager = train(copy.deepcopy(model), batches)
    compiled = train(torch.compile(model, backend="polyevo", options={"autogen_policy": arguments.policy}), batches)

    print("step    eager  polyevo")
    for step in sorted({*range(0, arguments.steps, 10), arguments.steps - 1}):
        print(f"{step:4} {eager[step]:8.5f} {compiled[step]:8.5f}")
    print(f"largest difference: {max(abs(a - b) for a, b in zip(eager, compiled, strict=True)):.1e}")


if __name__ == "__main__":
    main()
