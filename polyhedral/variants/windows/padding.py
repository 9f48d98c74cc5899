"""Copies a convolution's image once, with its padding, so that the product has no guards.

    Y(f, h) +=! (y >= 0 && y < H ? X(c, y) : 0) * K(f, c, p)      Padded(h, c) = h >= 1 && h <= H ? X(c, h - 1) : 0
        where y = h + p - 1                                  =>   Y(f, h) +=! Padded(h + p, c) * K(f, c, p)

The channels go innermost where vectors can run along the filters. Convolutions of one image share its copy.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from polyevo._core.records import Device
from polyevo.dsl.expr import Apply, Read, walk
from polyevo.dsl.sized import SizedProgram, Statement
from polyevo.dsl.sizes.extents import size_of
from polyevo.dsl.sizes.linear import Linear, expression
from polyevo.polyhedral.variants.editing import Editor
from polyevo.polyhedral.variants.variant import Variant, points_of
from polyevo.polyhedral.variants.windows.building import copy_of, cost_as_written, cost_of, gain_of, is_computed
from polyevo.polyhedral.variants.windows.convolution import Convolution, Span, convolution_of

_MANY_FILTERS = 8
_COPY = 12  # additions, for an element that stays in a near cache
_WORTH_A_TRIAL = 1.2  # times the cost as written
_FEWEST_TERMS = 1 << 14  # below which a second loop nest costs more than the guards


def with_padded_copies(program: SizedProgram, device: Device) -> Iterator[Variant]:
    """A GPU makes such copies in shared memory."""
    editor, made = Editor(program), dict[int, list[Statement]]()
    changed, cost = list[Convolution](), 0.0
    for group in _by_image(program) if device.kind == "cpu" else ():
        convolutions = list(group.values())
        if not (statements := _padded(editor, convolutions)):
            continue
        copy, *products = statements
        own = _COPY * points_of(copy) + cost_of(products)
        if own > _WORTH_A_TRIAL * sum(map(cost_as_written, convolutions)):
            continue
        made |= {number: [product] for number, product in zip(group, products, strict=True)}
        made[min(group)].insert(0, copy)
        changed, cost = changed + convolutions, cost + own
    if made:
        statements = [each for number, old in enumerate(program.statements) for each in made.get(number, [old])]
        yield Variant("padded", editor.finished(statements), gain_of(program, changed, cost))


def _by_image(program: SizedProgram) -> list[dict[int, Convolution]]:
    """Those that read the same values at spans a constant apart, by the numbers of their statements."""
    groups, writes = dict[Hashable, dict[int, Convolution]](), Counter[str]()
    for number, statement in enumerate(program.statements):
        found = convolution_of(statement)
        if found and is_computed(found) and found.count(tuple(found.sizes)) >= _FEWEST_TERMS:
            versions = tuple(writes[node.tensor] for node in walk(found.image) if isinstance(node, Read))
            spans = tuple((w.place, *(size_of(Linear(end.terms)) for end in found.span(w))) for w in found.windows)
            others = tuple((name, found.sizes[name]) for name in found.batch + found.channels)
            groups.setdefault((found.image, versions, spans, others), {})[number] = found
        writes[statement.target] += 1
    return list(groups.values())


def _padded(editor: Editor, convolutions: Sequence[Convolution]) -> list[Statement] | None:
    """The copy, and a statement for each."""
    first = convolutions[0]
    spans = {
        window.place: _hull([each.span(each.windows[position]) for each in convolutions])
        for position, window in enumerate(first.windows)
    }
    has_channels_last = first.count(first.filters) >= _MANY_FILTERS
    inner = (*spans, *first.channels) if has_channels_last else (*first.channels, *spans)
    if not (made := copy_of(editor, first, first.image, spans, first.batch + inner)):
        return None
    statements, padded = [made[0]], made[1]
    for each in convolutions:
        image = padded.at({w.place: expression(w.position - spans[w.place][0]) for w in each.windows})
        statements.append(replace(each.statement, value=Apply(image.dtype, "mul", (image, each.weights))))
    return statements


def _hull(spans: Sequence[Span]) -> Span:
    lows, highs = zip(*spans, strict=True)
    return min(lows, key=lambda each: each.constant), max(highs, key=lambda each: each.constant)
