"""Moves a variant's test of a result into the stage that computes it, where the values are still in registers.

Y[i] = ...
Unsound = max(Unsound, max over i of Y[i] is not finite)      =>      Y[i] = watched(..., Unsound)
"""

from dataclasses import replace

from polyevo._core.dtypes import DType
from polyevo.polyhedral.ir.nodes import Load, Result, Watched, cast
from polyevo.polyhedral.ir.stages import Stage, Stages, Store
from polyevo.polyhedral.variants.editing import exceeds


def move_tests(stages: Stages) -> Stages:
    flags = {repeat.flag for stage in stages for repeat in stage.region.repeats}
    kept: list[Stage] = []
    for stage in stages:
        tested = _tested(stage) if any(each.name in flags for each in stage.writes) else None
        if not tested or not _watch(kept, stage, tested):
            kept.append(stage)
    return tuple(kept)


def _tested(stage: Stage) -> Load | None:
    """The element, if the stage only raises its target where that is not finite."""
    if len(stage.folds) != 1 or len(stage.stores) != 1 or stage.stores[0].value is not Result(DType.INT32, 0):
        return None
    (fold,), floats = stage.folds, (each for each in stage.loads if each.dtype.is_float)
    is_raising = fold.op == "max" and fold.initial is stage.stores[0].target
    return next((each for each in floats if is_raising and fold.term is cast(DType.INT32, exceeds(each))), None)


def _watch(earlier: list[Stage], test: Stage, tested: Load) -> bool:
    """Changes the last writer of the tested buffer, and has the flag lowered before anything else."""
    flag = test.stores[0].target
    writers = [at for at, stage in enumerate(earlier) if tested.buffer in stage.writes]
    if not writers or tested.dtype is not tested.dtype.computed:
        return False
    producer = earlier[writers[-1]]
    if producer.region != test.region or producer.is_sequential or len(producer.stores) != 1 or producer.updates:
        return False
    (store,) = producer.stores
    if not producer.covers(store.target):
        return False
    earlier[writers[-1]] = replace(producer, stores=(Store(store.target, Watched(tested.dtype, store.value, flag)),))
    lowerings = [
        stage for stage in earlier if flag.buffer in stage.writes - stage.reads and stage.region == test.region
    ]
    start = next(at for at, stage in enumerate(earlier) if stage.region == test.region)
    earlier[start:] = [*lowerings, *(stage for stage in earlier[start:] if stage not in lowerings)]
    return True
