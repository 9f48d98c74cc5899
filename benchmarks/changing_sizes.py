"""Pretrained models on requests whose sizes keep changing, through the backend with no tuning, against eager mode.

Each request after the warm-up has sizes that no earlier one had, and all of its time counts.
"""

import argparse
import copy
import random
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from benchmarks import report
from benchmarks.fallbacks import refusing_fallbacks, require_kernels
from benchmarks.harness import check, chosen, fresh_home

_NEW_TOKENS = 16

Request = tuple[torch.Tensor, torch.Tensor]  # tokens, and their mask


class Service(NamedTuple):
    eager: Callable[..., torch.Tensor]
    compiled: Callable[..., torch.Tensor]
    warm_up: Sequence[Request]
    requests: Sequence[Request]


def encoding(name: str, count: int, seed: int) -> Service:
    """Batches of 2 to 8 sequences of 5 to 120 tokens, padded to the longest."""
    model = transformers.AutoModel.from_pretrained(name).eval()
    compiled = torch.compile(model, backend="polyevo", dynamic=True)
    requests = []
    for batch, length in random.Random(seed).sample(list(product(range(2, 9), range(5, 121))), 3 + count):
        lengths = torch.randint(length // 2, length + 1, (batch, 1)).index_fill(0, torch.tensor(0), length)
        requests.append((torch.randint(1000, 20000, (batch, length)), (torch.arange(length) < lengths).long()))

    def encode(run: Callable[..., Any], tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return run(input_ids=tokens, attention_mask=mask).last_hidden_state

    return Service(partial(encode, model), partial(encode, compiled), requests[:3], requests[3:])


def generation(name: str, count: int, seed: int, cache: str = "dynamic", dynamic: bool | None = True) -> Service:
    """Greedy, from prompts of 5 to 60 tokens. Both share their weights."""
    model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    twin = copy.deepcopy(model, {id(each): each for each in model.parameters()})
    twin.forward = torch.compile(twin.forward, backend="polyevo", dynamic=dynamic)
    prompts = [
        torch.randint(1000, 20000, (1, n)) for n in random.Random(seed).sample(range(5, 61), 2 + max(count // 4, 1))
    ]
    requests = [(prompt, torch.ones_like(prompt)) for prompt in prompts]
    settings = {"max_new_tokens": _NEW_TOKENS, "min_new_tokens": _NEW_TOKENS, "do_sample": False, "pad_token_id": 0}
    settings |= {"cache_implementation": cache, "output_logits": True, "return_dict_in_generate": True}

    def generate(own: Any, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return torch.stack(own.generate(tokens, attention_mask=mask, **settings).logits)

    return Service(partial(generate, model), partial(generate, twin), requests[:2], requests[2:])


SERVICES: dict[str, Callable[[int, int], Service]] = {
    "MiniLM": partial(encoding, "sentence-transformers/all-MiniLM-L6-v2"),
    "distilgpt2": partial(generation, "distilbert/distilgpt2"),
    "distilgpt2-automatic": partial(generation, "distilbert/distilgpt2", dynamic=None),
    "distilgpt2-static-cache": partial(generation, "distilbert/distilgpt2", cache="static"),
    "distilbert": partial(encoding, "distilbert/distilbert-base-uncased"),
}


def measured(name: str, service: Service) -> dict[str, float]:
    """The two take each request in turn, and each goes first for half of them."""
    start = time.perf_counter()
    for request in service.warm_up:
        require_kernels(name, service.compiled, *request)
    warm_up = time.perf_counter() - start
    for request in service.warm_up:
        service.eager(*request)
    times: dict[str, list[float]] = {"eager": [], "compiled": []}
    for number, request in enumerate(service.requests):
        results = {}
        for rival in sorted(times, reverse=bool(number % 2)):
            start = time.perf_counter()
            results[rival] = getattr(service, rival)(*request)
            times[rival].append(time.perf_counter() - start)
        check(name, results["compiled"], results["eager"])
    for request in service.requests[:2]:  # which may have had graphs of their own
        require_kernels(name, service.compiled, *request)
    worst = min(theirs / ours for theirs, ours in zip(times["eager"], times["compiled"], strict=True))
    totals = {rival: sum(each) for rival, each in times.items()}
    return {"requests": len(service.requests), "warm_up": warm_up, "worst": worst, **totals}


@refusing_fallbacks()
def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.changing_sizes", description=__doc__)
    parser.add_argument("names", nargs="*", default=["MiniLM", "distilgpt2"], help=f"of {', '.join(SERVICES)}")
    parser.add_argument("--requests", type=int, default=30, help="for an encoder; generation gets a quarter as many")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path, help="write the results here")
    arguments = parser.parse_args()
    results, rows = {}, []
    with fresh_home(), torch.no_grad():
        for name, make in zip(arguments.names, chosen(parser, arguments.names, SERVICES), strict=True):
            torch.compiler.reset()
            torch.manual_seed(arguments.seed)
            results[name] = own = measured(name, make(arguments.requests, arguments.seed))
            report.save(arguments.json, {"results": results})
            figures = own["warm_up"], own["eager"], own["compiled"], own["eager"] / own["compiled"], own["worst"]
            rows.append([name, str(own["requests"]), *(f"{each:.2f}" for each in figures)])
    print(report.table(["", "Requests", "Warm-up s", "Eager s", "polyevo s", "Speed", "Worst request"], rows))
    print(f"{report.machine()}; transformers {transformers.__version__}.")


if __name__ == "__main__":
    main()
