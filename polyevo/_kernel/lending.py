"""The options of a def's whole gradient, for a gradient of fewer inputs.

The smaller program has some of the larger one's statements. A gene is named by its statement's position, so each is
renumbered, and those of the other statements are dropped. A stage that fills a tensor is also named by that tensor's
position, and takes its defaults where the two programs differ in that.
"""

import re
from collections import Counter
from collections.abc import Hashable, Mapping

from polyevo._core.records import Device, GeneValue
from polyevo.dsl.sized import SizedProgram

_GENE = re.compile(r"(?P<variant>.*:|)s(?P<statement>\d+)(?P<rest>.*)")


def lent_values(
    values: Mapping[str, GeneValue], lender: SizedProgram, borrower: SizedProgram, device: Device
) -> dict[str, GeneValue]:
    """Empty where the borrower lacks the variant of these values."""
    lent = {gene: value for gene, value in values.items() if not _GENE.fullmatch(gene)}
    genes = list(filter(None, map(_GENE.fullmatch, values)))
    if any(gene["variant"] for gene in genes):  # only then is the optimizer needed, which a cached call must not load
        from polyevo.polyhedral.fitting import variant_program

        theirs, ours = (variant_program(each, device, values) for each in (lender, borrower))
        if theirs is None or ours is None:
            return {}
        lender, borrower = theirs, ours
    places = {key: number for number, key in enumerate(_keys(borrower))}
    numbers = {number: places[key] for number, key in enumerate(_keys(lender)) if key in places}
    for gene in genes:
        if (number := numbers.get(int(gene["statement"]))) is not None:
            lent[f"{gene['variant']}s{number}{gene['rest']}"] = values[gene.string]
    return lent


def _keys(program: SizedProgram) -> list[Hashable]:
    """Both derivations give a statement the same target and indices."""
    seen: Counter[Hashable] = Counter()
    keys: list[Hashable] = []
    for statement in program.statements:
        key = statement.target, statement.reduction, tuple(each.index for each in statement.ranges)
        seen[key] += 1
        keys.append((key, seen[key]))
    return keys
