"""One case: generated code against the reference. The kernel runs as a program of its own, so a crash is a finding."""

import os
import shutil
import struct
import subprocess
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from polyevo._core.errors import BoundsError
from polyevo._core.records import Device
from polyevo.dsl.expectation import expect
from polyevo.dsl.load import load_programs
from polyevo.dsl.sized import SizedProgram
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.space import Space
from polyevo.polyhedral.variants.text import variant_text
from polyevo.runtime.building.toolchain import find_toolchain
from tests.fuzz.other_sizes import Disagreement, served_calls

DRIVER = Path(__file__).with_name("driver.c")
SANITIZERS = ("-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
# Leak checks need ptrace, which containers often forbid; idle threads that spin would slow the other workers.
ENVIRONMENT = {"ASAN_OPTIONS": "detect_leaks=0", "OMP_WAIT_POLICY": "passive"}
TIMEOUT = 120


class Finding(AssertionError):
    """A fault in polyevo. Findings of one `kind` count as the same fault while a case is shrunk."""

    def __init__(self, kind, detail):
        super().__init__(f"{kind}: {detail}")
        self.kind = kind


@dataclass(frozen=True)
class Build:
    command: tuple[str, ...]
    driver: Path  # compiled once
    last_source: list[str] = field(default_factory=list)

    @staticmethod
    def named(name, folder):
        """The build "plain", "quick", "sanitized" or "clang"; None where this machine cannot make it."""
        toolchain = find_toolchain()
        flags = [flag for flag in toolchain.flags if flag not in ("-shared", "-fPIC")]
        command = {
            "plain": (*toolchain.command, *flags),
            "quick": (*toolchain.command, *flags, "-O0"),
            "sanitized": (*toolchain.command, *flags, *SANITIZERS),
            "clang": ("clang", *(flag for flag in flags if flag != "-fopenmp")),  # its OpenMP is a package apart
        }[name]
        build = Build((*command, "-w"), Path(folder) / f"{name}-{os.getpid()}.o")
        if not shutil.which(command[0]):
            return None
        subprocess.run([*command, "-c", DRIVER, "-o", build.driver], check=True)
        try:
            build.run(build.compile("int polyevo_kernel(void) { return 0; }"), [b"0"], 1)
        except Finding:
            if name == "plain":
                raise
            return None
        return build

    def adapted(self, case):
        return case

    def results(self, case, generated, sized, inputs, carried):
        """The outputs, or None where a bounds check failed."""
        program, sizes = self.compile(generated.source), np.array(generated.sizes, np.int64).tobytes()
        outputs = [sized.tensors[name] for name in sized.outputs]
        given = [
            x.transpose(sized.tensors[name].layout).tobytes() for name, x in zip(sized.inputs, inputs, strict=True)
        ]

        def call(threads, poison):
            starts = [
                carried[o.name].tobytes() if o.carried else poison * (o.dtype.itemsize * _size(o)) for o in outputs
            ]
            status, (*buffers, _) = self.run(program, [*given, *starts, sizes], threads)
            if buffers[: len(given)] != given:
                raise Finding("input changed", "the kernel wrote to an input")
            if status not in (0, 1):
                raise Finding("status", status)
            return None if status else buffers[len(given) :]

        if (first := call(case.threads, b"\xfe")) is None:
            return None
        if call(case.threads % 3 + 1, b"\x7b") != first:
            raise Finding(
                "bits differ", "another run, with other threads and other contents in the outputs, gave others"
            )
        return [np.frombuffer(bits, o.dtype.numpy).reshape(o.shape) for o, bits in zip(outputs, first, strict=True)]

    def compile(self, source):
        program = self.driver.with_suffix(".run")
        if self.last_source != [source]:
            self.last_source.clear()
            _run("compiler", [*self.command, self.driver, "-x", "c", "-", "-o", program, "-lm"], source.encode())
            self.last_source.append(source)
        return program

    def run(self, program, buffers, threads):
        """The kernel's status, and the buffers as it left them."""
        request = struct.pack("qq", threads, len(buffers)) + b"".join(struct.pack("q", len(b)) + b for b in buffers)
        answer = _run("crash", [program], request)
        ends = np.cumsum([24, *map(len, buffers)])
        return struct.unpack_from("q", answer)[0], [answer[a:b] for a, b in pairwise(ends)]


def _run(kind, command, request):
    try:
        done = subprocess.run(
            command, input=request, capture_output=True, timeout=TIMEOUT, env=os.environ | ENVIRONMENT
        )
    except subprocess.TimeoutExpired:
        raise Finding(f"{kind} timeout", f"more than {TIMEOUT} s") from None
    if done.returncode:
        raise Finding(kind, f"status {done.returncode}\n{done.stderr.decode(errors='replace')[:1500]}")
    return done.stdout


def options_of(case, space):
    rewritten = space.variants[1:] if case.variant else ()
    pin = {"variant": rewritten[case.variant % len(rewritten)].name} if rewritten else {}
    return space.resolve(pin | case.options) if isinstance(case.options, dict) else space.sample(case.options, pin)


def device_of(case):
    return Device("cuda" if case.isa.startswith("sm_") else "cpu", "fuzz", case.isa, case.threads)


def generated_for(case, sized):
    """The kernel, and the values of its open sizes."""
    device = device_of(case)
    sized, values = case.opened or (sized, ())
    return generate(sized, device, options_of(case, Space(sized, device))), values


def _check_variants(case, counts):
    space = Space((case.opened or [case.sized()])[0], device_of(case))
    for variant in space.variants[1:]:
        if any(name in variant.name for name in case.barred):
            raise Finding("near miss", f"{variant.name} must not apply")
    variant = space.variant(options_of(case, space))
    if variant is not space.variants[0]:
        load_programs(variant_text(variant))
    if counts is not None:
        counts[f"ran the variant {variant.name}"] += 1


def compare(case, build, source=None, counts=None):
    """Raises `Finding`. Returns the share of elements that could have shown a fault, or None for a `BoundsError`."""
    sized = case.sized()
    shapes = [list(sized.tensors[name].shape) for name in sized.outputs]
    if case.output_shapes not in (None, shapes):
        raise Finding("shape", f"{shapes}, not {case.output_shapes}")
    if case.variant:
        _check_variants(case, counts)
    generated, values = generated_for(case, sized)
    generated = replace(generated, source=source or generated.source)
    results, informative = _checked_call(case, build, generated.at(values), sized)
    try:
        calls = served_calls(*case.opened, case.layouts, case.seed) if case.opened else []
    except Disagreement as error:
        raise Finding("open sizes", error) from None
    for fixed, others in calls:
        try:
            _checked_call(case, build, generated.at(others), fixed)
        except Finding as finding:
            raise Finding(
                finding.kind, f"at {dict(zip(case.opened[0].ranges, others, strict=True))}: {finding}"
            ) from None
    if counts is not None:
        counts["calls at other sizes agreed"] += len(calls)
    if results and source is None and case.seed % 2 and not _may_reassociate(sized):
        generated, values = generated_for(other_case := replace(case, options={} if case.options else 1), sized)
        generated = generated.at(values)
        others = build.results(other_case, generated, _as_run(case, generated, sized), *case.arrays(sized))
        for name, result, other in zip(sized.outputs, results, others, strict=True):
            if ((result != other) & ((result == result) | (other == other))).any():
                raise Finding("options matter", f"{name} has other values under other options")
    return informative


def _checked_call(case, build, generated, sized):
    inputs, carried = case.arrays(sized)
    try:
        expected = expect(sized, inputs, carried, work=None)
    except BoundsError:
        expected = None
    results = build.results(case, generated, _as_run(case, generated, sized), inputs, carried)
    if (results is None) != (expected is None):
        raise Finding("bounds", f"the reference {'passes' if expected else 'raises'}, and the kernel does not")
    if expected is None:
        return None, None
    for name, result, wanted in zip(sized.outputs, results, expected, strict=True):
        if result.dtype == bool and result.tobytes().strip(b"\0\1"):
            raise Finding("wrong", f"{name} holds a bool that is neither 0 nor 1")
        if problem := wanted.mismatch(result):
            raise Finding("wrong", problem)
        if case.data in ("lone", "masked") and (problem := _without_leeway(wanted).mismatch(result)):
            raise Finding("not finite", problem)
    return results, float(np.mean([wanted.informative for wanted in expected]))


def _as_run(case, generated, sized):
    """An open kernel's checks name its own statements, of which a fixed program may have dropped some."""
    if not case.opened:
        return sized
    opened = case.opened[0]
    tensors = opened.tensors_at(generated.sizes[: len(opened.open_sizes)])
    return SizedProgram(opened.name, tensors, opened.inputs, opened.outputs, opened.statements)


def _without_leeway(wanted):
    """Where nothing overflows, infinities and NaN lie exactly where the reference has them, whatever its bounds."""
    return replace(wanted, bound=np.where(np.isfinite(wanted.value), np.finfo(np.float64).max, 0), rivals=None)


def _may_reassociate(sized):
    floats = (each for each in sized.statements if each.value.dtype.is_float)
    return any(each.reduction in ("add", "mul") or each.is_recurrence for each in floats)


def _size(tensor):
    return int(np.prod(tensor.shape))
