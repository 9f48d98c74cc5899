"""Results that travel with the code: a file that `polyevo db export` wrote, as a read-only source.

What it gives never enters the disk cache's memory of options. So it serves only the kernels that were given the file,
and a new file takes effect at once.
"""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from polyevo._core.errors import ArgumentError
from polyevo._core.records import Configuration, Device, TunedRange, Workload
from polyevo._lookup.choice import Choice
from polyevo._lookup.survey import Survey
from polyevo.service.results import Regions, Versions, layouts_fit

if TYPE_CHECKING:
    from polyevo.service.store.lookup import StoredResult
    from polyevo.service.store.transfer.export_format import Export

Record = Mapping[str, Any]


class ShippedResults:
    def __init__(self, results: Sequence[Record], devices: Sequence[Record], regions: Sequence[Record]) -> None:
        """An export's records, with all their fields. Users' pickles name this class and hold these."""
        self._records = results, devices, regions
        self._devices = {each["id"]: Device.from_json(each) for each in devices}
        self._results: dict[str, list[Record]] = defaultdict(list)
        for each in results:
            self._results[each["kernel_id"]].append(each)

    @classmethod
    def of(cls, export: "Export") -> "ShippedResults":
        """Raises ArgumentError for a result that no call could use. Options are fitted as each workload is built."""
        content = export.model_dump(include={"results", "devices", "regions"})
        shipped = cls(content["results"], content["devices"], content["regions"])
        for number, record in enumerate(content["results"]):
            if record["device_id"] not in shipped._devices:
                raise ArgumentError(f"results[{number}]: no device is called {record['device_id']!r:.80}")
            if not layouts_fit(record["shapes"], record["layouts"]):
                raise ArgumentError(f"results[{number}]: its layouts must list the dimensions of each shape once")
            if (record["ranges"] or record["configurations"]) and not TunedRange.from_json(record, "").is_sound():
                raise ArgumentError(f"results[{number}]: its configurations must fill its range, without overlap")
        return shipped

    def __reduce__(self) -> tuple[Any, ...]:
        return ShippedResults, self._records

    def stored(self, kernel_id: str, program: str) -> "list[StoredResult]":
        """Of one kernel, given its canonical text."""
        from polyevo.service.store.lookup import StoredResult

        return [
            StoredResult(
                Workload.from_json({**each, "program": program}),
                self._devices[each["device_id"]],
                each["options"],
                each["seconds"],
                each["default_seconds"],
                Versions(each["space_version"], each["compiler_version"], each["toolchain_version"]),
                each["job_id"],
                tuple(map(Configuration.from_json, each["configurations"])),
            )
            for each in self._results.get(kernel_id, ())
        ]

    def improved(self, choice: Choice, workload: Workload, device: Device) -> Choice:
        """The closer of a source's choice and this file's. The source wins a tie between tuned results."""
        from polyevo.service.store.lookup import best_among

        best = best_among(self.stored(workload.kernel_id, workload.program), workload, device)
        if best is None or (best.origin, choice.origin) == ("nearest", "tuned"):
            return choice
        own = Choice.of(best)
        return own if choice.origin != "tuned" or _breadth(own) < _breadth(choice) else choice

    def widened(self, survey: Survey, workload: Workload, device: Device) -> Survey:
        """With this file's results for the workload's kernel."""
        own = [each for each in self.stored(workload.kernel_id, workload.program) if each.device == device]
        ranges = [*survey.ranges, *(each.tuned_range for each in own if each.tuned_range)]
        keys = frozenset(each.workload.key for each in own if not each.tuned_range)
        exact = survey.exact | keys if isinstance(survey.exact, frozenset) else survey.exact  # which then holds any
        return Survey(tuple(sorted(ranges, key=lambda each: each.workload.breadth)), exact)

    def regions(self, device: Device, library: str, families: Sequence[str]) -> Regions:
        """As `Source.shared_regions`."""
        found: dict[str, dict[str, Any]] = defaultdict(dict)
        for each in self._records[2]:
            if (each["device_id"], each["library"]) == (device.id, library) and each["family"] in families:
                found[each["family"]][each["region"]] = each["content"]
        return dict(found)


def _breadth(choice: Choice) -> int:
    return choice.tuned_range.workload.breadth[0] if choice.tuned_range else 0


Results = str | os.PathLike[str] | ShippedResults | None  # what `results=` takes


def read_results(results: Results, beside: Path | None = None) -> ShippedResults | None:
    """A relative path is looked for in the folder `beside` first. Raises ArgumentError."""
    if results is None or isinstance(results, ShippedResults):
        return results
    if not isinstance(results, str | os.PathLike):
        raise ArgumentError(
            f"results must be the path of a file that `polyevo db export` wrote, but it is a {type(results).__name__}"
        )
    path = Path(os.fsdecode(results))
    if beside is not None and os.path.exists(beside / path):  # noqa: PTH110 (Path.exists may raise)
        path = beside / path
    return read_export(path)[1]


def read_export(path: Path) -> "tuple[Export, ShippedResults]":
    try:
        return _parsed(path.read_bytes())
    except (OSError, ValueError, ArgumentError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ArgumentError(f"The results in {str(path)!r:.200} cannot be read: {reason}") from None


@lru_cache(maxsize=4)
def _parsed(content: bytes) -> "tuple[Export, ShippedResults]":
    from polyevo.service.store.transfer.export_format import parse

    export = parse(content)
    return export, ShippedResults.of(export)
