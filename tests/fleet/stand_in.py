"""A real worker process around a measurer that a test controls: `stand_in KIND HARDWARE SCRIPT`."""

import json
import math
import os
import sys
import time
import zlib
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from polyevo._core.errors import Error
from polyevo._core.settings import settings
from polyevo.service.fleet.broker import Broker
from polyevo.service.fleet.worker import work
from polyevo.service.workers import hardware
from polyevo.tuner.measure.measurer import Outcome
from tests.service.samples import PROGRAM
from tests.tuner import planted


def label_of(values):
    return zlib.crc32(json.dumps(values, sort_keys=True).encode())


def seconds_of(values):
    return (1000 + label_of(values) % 1000) * 1e-6


def _busy():
    return Path("busy").exists() and Outcome("busy", message="The machine was too busy to time on.")


class Scripted:
    """Compiles nothing. From its `free`-th candidate on, it stays in mid-trial while the file `gate` exists.

    Its finals then wait likewise for `finals gate`, and like real ones cannot be cancelled. While the file `busy`
    exists, it gives no times. With another `status`, every candidate ends in that.
    """

    toolchain, width = "stand-in 1.0", 1

    def __init__(self, name, pause=0.02, free=0, error=None, status="ok"):
        self._failure = status != "ok" and Outcome(status, message="as all do here")
        self._name, self._pause, self._free, self._error = name, pause, free, error
        self._events = Path(f"{name}.events" if name else os.devnull).open("a", buffering=1)  # noqa: SIM115

    def __call__(self, workload, device, samples):
        if self._error:
            raise Error(self._error)
        is_tested = workload.program == PROGRAM.canonical  # an idle server has the device's peaks measured too
        return nullcontext(self if is_tested else Scripted(None, pause=0, free=math.inf))

    def measure(self, batch, cancel):
        for values in batch.candidates:
            started, self._free = time.time(), self._free - 1
            self._note("begin", options=values, control=batch.control and batch.control.options)
            while not cancel.wait(self._pause) and self._free < 0 and Path("gate").exists():
                pass
            self._note("end", started=started)
            if cancel.is_set():
                return
            yield (
                _busy()
                or self._failure
                or Outcome("ok", seconds_of(values), "", str(label_of(values)), started, time.time())
            )

    def compare(self, candidates, seconds):
        self._note("compare", candidates=candidates)
        while self._free < 0 and Path("finals gate").exists():
            time.sleep(0.02)
        return [_busy() or self._failure or Outcome("ok", seconds_of(values)) for values in candidates]

    def _note(self, event, **details):
        print(json.dumps({"event": event, "worker": self._name, "time": time.time(), **details}), file=self._events)


def generate(sized, device, values):
    """As planted, with one more variant: a kernel that makes the file `hanging`, and cannot be timed out."""
    if values["variant"] != "hang for good":
        return planted.generate(sized, device, values)
    generated = planted.generate(sized, device, values | {"variant": "hang"})
    source = generated.source.replace("while (A", 'signal(SIGALRM, SIG_IGN); fclose(fopen("hanging", "w")); while (A')
    return replace(generated, source=f"#include <signal.h>\n#include <stdio.h>\n{source}")


class Stuttering(Broker):
    """Delivers each reply twice, and once more, with another time, during the worker's next order."""

    def __init__(self, url):
        super().__init__(url)
        self._sent = []

    def reply(self, order, reply):
        for earlier in [each for each in self._sent if each.order != order.id]:
            outcome = earlier.outcome and replace(earlier.outcome, seconds=1e-9)
            super().reply(order, earlier.model_copy(update={"outcome": outcome}))
            self._sent.remove(earlier)
        super().reply(order, reply)
        super().reply(order, reply)
        self._sent.append(reply)


class Planted:
    """The real measurer. Each new candidate gets the next of these variants of `tests.tuner.planted`, then "right"."""

    def __init__(self, name, variants):
        self._variants = variants

    def __call__(self, workload, device, samples):
        from polyevo.tuner.measure.local import LocalMeasurer
        from tests.fleet.stand_in import generate  # by a name that the sandboxes can import

        chosen, variants = {}, iter(self._variants)

        def disguised(values):
            label = label_of(values)
            if label not in chosen:
                chosen[label] = {"variant": next(variants, "right"), "label": label}
            return chosen[label]

        class Disguising(LocalMeasurer):
            def measure(self, batch, cancel):
                control = batch.control and replace(batch.control, options=disguised(batch.control.options))
                candidates = list(map(disguised, batch.candidates))
                return super().measure(replace(batch, candidates=candidates, control=control), cancel)

            def compare(self, candidates, seconds):
                return super().compare(list(map(disguised, candidates)), seconds)

        return Disguising(workload, device, generator=generate, samples=samples)


def main(kind, hardware_id, script):
    presence = replace(hardware.processor(), id=hardware_id).presence(hardware.new_process_name(), cores=1)
    if kind == "scripted":
        presence = replace(presence, toolchain_version=Scripted.toolchain)
    script = json.loads(script)
    presence = replace(presence, device=replace(presence.device, **script.pop("device", {})))
    broker = (Stuttering if script.pop("stutters", False) else Broker)(settings().broker_url)
    measurer = {"scripted": Scripted, "planted": Planted}[kind](presence.id, **script)
    work(broker, presence, measurer)


if __name__ == "__main__":
    main(*sys.argv[1:])
