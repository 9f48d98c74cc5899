"""The long run: python -m tests.fuzz.run --programs 5000 --seed 0 --jobs 2 [--target cuda-sim] [--kind rewrites]

It goes on after a failure. Each is shrunk and saved, and `--replay FILE` runs it again.
"""

import argparse
import faulthandler
import json
import os
import random
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, replace
from functools import cache, partial
from itertools import chain
from pathlib import Path

from polyevo.polyhedral.space import Space
from tests.fuzz.compare import Build, Finding, compare, device_of, generated_for, options_of
from tests.fuzz.compound import CompoundWriter
from tests.fuzz.cuda import CUDA_BUILDS, CudaBuild
from tests.fuzz.mutations import mutated, try_text
from tests.fuzz.programs import Case, random_case
from tests.fuzz.rewrites import KINDS, rewrite_case

# In turn. "quick" turns the C compiler's optimizer off, which takes most of the time and is not what is tested.
BUILDS = {
    "cpu": ["quick", "plain", "quick", "quick", "clang", "quick", "quick", "plain", "quick", "sanitized"],
    "cuda-sim": ["simulated", "compiled and simulated"],
    "cuda": ["gpu"],
}
MAKERS = {
    "general": partial(random_case, writer_type=CompoundWriter),
    "rewrites": rewrite_case,
    **{kind: partial(rewrite_case, kind=kind) for kind in KINDS},
}
MUTANTS = 4  # of each program; one in `MUTANTS_BUILT` of them goes on from the checks to a compiled kernel
MUTANTS_BUILT = 5
HANG_SECONDS = 120


@cache
def build_named(name, folder):
    return CudaBuild(name, Path(folder)) if name in CUDA_BUILDS else Build.named(name, folder)


def attempt(check):
    """The result and None, or None and the finding."""
    try:
        return check(), None
    except Finding as finding:
        return None, finding
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return None, Finding(f"{type(error).__name__} in {place.name}", traceback.format_exc(limit=-4))


def case_from(build, maker, choices):
    """The case that these draws give; zeros follow them. Also returns the draws that it took."""
    taken = []

    def draw(count):
        taken.append(min(choices[len(taken)], count - 1) if len(taken) < len(choices) else 0)
        return taken[-1]

    return build.adapted(maker(draw)), taken


def shrink(build, maker, choices, fails, seconds):
    """First make the draws fewer and smaller, then leave to the heuristics each gene that the failure can spare."""
    deadline = time.monotonic() + seconds
    case, choices = case_from(build, maker, choices)
    tried = {repr(case)}
    for width in (32, 8, 2, 1):
        at = 0
        while at < len(choices) and time.monotonic() < deadline:
            before, after = choices[:at], choices[at + width :]
            for simpler, taken in map(partial(case_from, build, maker), [before + [0] * width + after, before + after]):
                is_new = repr(simpler) not in tried and len(simpler.source) <= len(case.source)
                tried.add(repr(simpler))
                if is_new and fails(simpler):
                    case, choices = simpler, taken
                    break
            at += width
    options, _ = attempt(lambda: options_of(case, Space((case.opened or [case.sized()])[0], device_of(case))))
    deadline += seconds
    for gene in [name for name in options or () if name != "variant"]:
        fewer = {name: value for name, value in options.items() if name != gene}
        if time.monotonic() < deadline and fails(replace(case, options=fewer)):
            options = fewer
    # The values, not their seed, which means other options once the space changes.
    return case if options is None else replace(case, options=options)


def run_program(arguments, folder, number):
    """Counts, and the failures to save."""
    faulthandler.dump_traceback_later(HANG_SECONDS + 2 * arguments.shrink, exit=True)  # no signal interrupts isl
    rng = random.Random(f"{arguments.seed}-{number}")
    choices = []

    def draw(count):
        choices.append(rng.randrange(count))
        return choices[-1]

    builds = BUILDS[arguments.target]
    name = arguments.build or builds[number % len(builds)]
    name = name if build_named(name, folder) else "plain"
    build = build_named(name, folder)
    # The rewrites' programs are too large for the simulator to take them unasked.
    kind = arguments.kind or ("rewrites" if number % 3 == 2 and arguments.target != "cuda-sim" else "general")
    case = build.adapted(MAKERS[kind](draw))
    counts, failures = Counter({"programs": 1, f"built {name}": 1, f"for {case.isa}": 1}), []
    informative, finding = attempt(partial(compare, case, build, counts=counts))
    if finding:

        def fails(other):
            again = attempt(partial(compare, other, build))[1]
            return again is not None and again.kind == finding.kind

        case = shrink(build, MAKERS[kind], choices, fails, arguments.shrink)
        finding = attempt(partial(compare, case, build))[1] or finding
        failures.append({"kind": finding.kind, "finding": str(finding), "build": name, "case": asdict(case)})
    else:
        counts["agreed at open sizes"] += case.opened is not None
        counts["agreed on a BoundsError" if informative is None else "agreed on the values"] += 1
        counts["agreed, with at least half of the elements finite and bounded"] += (informative or 0) >= 0.5
    for count in range(MUTANTS if arguments.target == "cpu" and kind == "general" else 0):
        text = mutated(case.source, rng.randrange)
        is_built = (number * MUTANTS + count) % MUTANTS_BUILT == 0
        outcome, finding = attempt(partial(try_text, text, build_named("quick", folder) if is_built else None))
        counts[f"mutated texts {outcome or 'failed'}"] += 1
        if finding:
            failures.append({"kind": finding.kind, "finding": str(finding), "build": "quick", "text": text})
    faulthandler.cancel_dump_traceback_later()
    return counts, failures


def replay(path, folder, shows_source):
    failure = json.loads(path.read_text())
    build = build_named(failure["build"], folder) or build_named("plain", folder)
    if "text" in failure:
        print(ascii(failure["text"]).replace("\\n", "\n"))
        _, finding = attempt(partial(try_text, failure["text"], build))
    else:
        case = Case(**failure["case"])
        print(case.source, f"shapes {case.shapes}, layouts {case.layouts}, {case.data} data", sep="")
        print(f"options {case.options}, {case.isa}, {case.threads} threads, built {failure['build']}")
        if shows_source:
            print(generated_for(case, case.sized())[0].source)
        _, finding = attempt(partial(compare, case, build))
    print(finding or "passes")
    return finding is not None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the number of the first program, to go on with a run")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--target", choices=BUILDS, default="cpu")
    parser.add_argument("--kind", choices=MAKERS, help="only such programs; without it, a third are for the rewrites")
    parser.add_argument("--build", choices=sorted(set(chain(*BUILDS.values()))), help="only this one, not each in turn")
    parser.add_argument("--shrink", type=float, default=10, metavar="SECONDS", help="for each failure; 0 for none")
    parser.add_argument("--failures", type=Path, default=Path("build/fuzz"), help="where failures are saved")
    parser.add_argument("--replay", type=Path, nargs="+", metavar="FILE")
    parser.add_argument("--source", action="store_true", help="with --replay, print the generated text")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="polyevo-fuzz-") as folder:
        if arguments.replay:
            return min(sum(replay(path, folder, arguments.source) for path in arguments.replay), 1)
        started, totals = time.monotonic(), Counter(failures=0)
        numbers = range(arguments.first, arguments.first + arguments.programs)
        with ProcessPoolExecutor(arguments.jobs) as pool:
            results = pool.map(partial(run_program, arguments, folder), numbers)
            for number, (counts, failures) in zip(numbers, results, strict=True):
                totals.update(counts, failures=len(failures))
                for count, failure in enumerate(failures):
                    arguments.failures.mkdir(parents=True, exist_ok=True)
                    path = arguments.failures / f"{arguments.seed}-{number}-{count}.json"
                    path.write_text(json.dumps(failure, indent=1))
                    print(f"{failure['kind']}: python -m tests.fuzz.run --replay {path}", flush=True)
                if totals["programs"] % 100 == 0:
                    print(f"{totals['programs']} programs, {totals['failures']} failures", file=sys.stderr, flush=True)
    for name, count in sorted(totals.items()):
        print(f"{count:8} {name}")
    print(f"{time.monotonic() - started:8.0f} seconds")
    return min(totals["failures"], 1)


if __name__ == "__main__":
    sys.exit(main())
