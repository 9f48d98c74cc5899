"""From text to syntax trees."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any

from lark import Lark, Token, Transformer, v_args
from lark.exceptions import UnexpectedToken
from lark.lexer import Lexer
from lark.parsers.lalr_interactive_parser import InteractiveParser

from polyevo._core.errors import ProgramError
from polyevo.dsl.limits import MAX_BLOCK_DEPTH, MAX_NESTING, MAX_RANK, MAX_STATEMENTS
from polyevo.dsl.sized import PLACES
from polyevo.dsl.syntax import tree
from polyevo.dsl.syntax.errors import unexpected
from polyevo.dsl.syntax.scanner import Word, number_of, scan, too_deep
from polyevo.dsl.syntax.tree import Node

Nodes = tuple[Node, ...]


def parse(text: str, filename: str | None) -> tuple[tree.Definition, ...]:
    """`text` comes from `source.decode`."""
    lark, terminals = _grammar()
    parser = lark.parse_interactive("")
    words = scan(text, filename)
    result: Any = None
    taken = 0
    for at in range(len(words)):
        if at < taken:
            continue
        group, taken = _in_context(words, at, parser, terminals)
        for word in group:
            try:
                result = parser.feed_token(_token(terminals.get(word.kind, word.kind), word))
            except UnexpectedToken:
                raise unexpected(words, at, _accepted(parser, terminals)) from None
    return tuple(result)


def _token(terminal: str, word: Word) -> Token:
    token = Token(terminal, word.text)
    token.value = word
    return token


def _in_context(
    words: Sequence[Word], at: int, parser: InteractiveParser, terminals: dict[str, str]
) -> tuple[tuple[Word, ...], int]:
    """The tokens that begin at `words[at]`, and where the next begin. `max=` and `.0` depend on what precedes them."""
    word = words[at]
    if word.text in ("min", "max", *PLACES) and _takes_reduction(word, parser, terminals):
        for spelling in (word.text + "=!", word.text + "="):
            if word.position.text.startswith(spelling, word.position.column - 1):
                end = at + 1 + len(spelling) - len(word.text)
                if "".join(part.text for part in words[at:end]) == spelling:
                    return (word._replace(kind="REDUCE", text=spelling),), end
    if word.kind == "NUMBER" and word.text[0] == "." and terminals["."] in _offered(parser):
        return (word._replace(kind=".", text="."), word._replace(text=word.text[1:])), at + 1
    return (word,), at + 1


def _takes_reduction(word: Word, parser: InteractiveParser, terminals: dict[str, str]) -> bool:
    """The table also offers one after a value. There `argmax=` begins a statement that assigns to that name."""
    return "REDUCE" in _offered(parser) and (word.text in ("min", "max") or "REDUCE" in _accepted(parser, terminals))


def _offered(parser: InteractiveParser) -> Mapping[str, object]:
    return parser.parser_state.parse_conf.states[parser.parser_state.position]


def _accepted(parser: InteractiveParser, terminals: dict[str, str]) -> set[str]:
    """The kinds of token that can come next. LALR's own table offers more than that, so follow its reductions."""
    state = parser.parser_state
    table = state.parse_conf.states
    kinds = {terminal: kind for kind, terminal in terminals.items()}
    accepted = set()
    for terminal in filter(str.isupper, _offered(parser)):
        stack = list(state.state_stack)
        while terminal in table[stack[-1]]:
            rule: Any = table[stack[-1]][terminal][1]
            if isinstance(rule, int) or rule.origin.name == "start":
                accepted.add(kinds.get(terminal, terminal))
                break
            del stack[len(stack) - len(rule.expansion) :]
            stack.append(table[stack[-1]][rule.origin.name][1])
    return accepted


class _NoLexer(Lexer):
    """Tokens are fed by hand."""

    def __init__(self, configuration: object) -> None:
        pass

    def lex(self, *arguments: Any) -> Any:
        return iter(())


@cache
def _grammar() -> tuple[Lark, dict[str, str]]:
    """The parser, and Lark's name for each keyword and symbol."""
    grammar = files("polyevo.dsl.syntax").joinpath("grammar.lark").read_text(encoding="utf-8")
    lark = Lark(grammar, parser="lalr", lexer=_NoLexer, transformer=_TreeBuilder())
    return lark, {terminal.pattern.value: terminal.name for terminal in lark.terminals} | {"END": "$END"}


def _nesting(word: Word, operands: Nodes) -> int:
    nesting = 1 + max((operand.nesting for operand in operands), default=0)
    if nesting > MAX_NESTING:
        raise too_deep(word.position)
    return nesting


def _ranked(word: Word, subscripts: Nodes | None) -> Nodes:
    if subscripts and len(subscripts) - isinstance(subscripts[0], tree.Dots) > MAX_RANK:
        message = f"`{word.text}` has rank {len(subscripts)}, above the limit of {MAX_RANK}"
        raise ProgramError(message, word.position, "Merge dimensions that are always used together.")
    return subscripts or ()


@v_args(inline=True)
class _TreeBuilder(Transformer[Token, Any]):
    """One method for each rule of the grammar. It runs as the parser reduces, so nothing recurses."""

    def start(self, *items: Any) -> tuple[Any, ...]:
        return tuple(item for item in items if item is not None)

    parameters = clauses = arguments = start

    def first(self, item: Any) -> Any:
        return item

    assign = prefix = first

    def generics(self, *names: Token) -> tuple[str, ...]:
        return tuple(map(str, names))

    def definition(self, relaxed: Any, keyword: Token, name: Token, generics: Any, *rest: Any) -> tree.Definition:
        parameters, outputs, statements, close = rest
        at, span = name.value.position, ((relaxed or keyword).value.offset, close.value.offset + 1)
        return tree.Definition(
            at, str(name), parameters, outputs, tuple(statements), span, bool(relaxed), generics or ()
        )

    def statements(self, earlier: list[Any] | None = None, more: Any = None) -> list[Any]:
        if earlier is None:
            return []
        earlier += more
        if len(earlier) > MAX_STATEMENTS:
            message = f"this def has more than the limit of {MAX_STATEMENTS:,} statements"
            raise ProgramError(message, earlier[MAX_STATEMENTS].position, "Split it into several defs.")
        return earlier

    def block(self, keyword: Token, step: Token, low: Node, high: Node, body: Any, close: Token) -> list[Any]:
        header = tree.ForHeader(keyword.value.position, str(step), low, high)
        if any(len(statement.blocks) == MAX_BLOCK_DEPTH for statement in body):
            message = f"these blocks nest deeper than the limit of {MAX_BLOCK_DEPTH}"
            raise ProgramError(
                message, header.position, "Merge blocks, and take their steps from one with `/` and `%`."
            )
        return [replace(statement, blocks=(header, *statement.blocks)) for statement in body]

    def parameter(self, frozen: Any, dtype: Token, dimensions: Nodes | None, name: Token) -> tree.Declaration:
        known, shape = tree.TYPE_NAMES.get(dtype), _ranked(name.value, dimensions)
        return tree.Declaration(
            name.value.position, str(name), known, shape, None if known else str(dtype), bool(frozen)
        )

    def bare(self, name: Token) -> tree.Declaration:
        return tree.Declaration(name.value.position, str(name))

    def statement(
        self, name: Token, subscripts: Nodes | None, assign: Token, value: Node, equivalent: Any, clauses: Any
    ) -> list[tree.Assignment]:
        reduction, reset = tree.REDUCTIONS.get(assign.removesuffix("!")), assign.endswith("!")
        if reduction in PLACES and not reset:
            message = f"`{assign}` needs its `!`, since a place cannot go on from an earlier one"
            raise ProgramError(message, assign.value.position, f"Write `{assign}!`.")
        at, subscripts = name.value.position, _ranked(name.value, subscripts)
        return [tree.Assignment(at, str(name), subscripts, reduction, reset, value, clauses or (), equivalent or ())]

    def results(self, first: Token, *rest: Any) -> list[tree.Assignment]:
        *more, name, arguments = rest
        call = self.call(name, arguments)
        return [
            tree.Assignment(first.value.position, str(first), (), None, False, call, more_targets=tuple(map(str, more)))
        ]

    def dots(self, dots: Token) -> Node:
        return tree.Dots(dots.value.position, (), 0)

    def equivalent(self, name: Token, arguments: Nodes) -> Nodes:
        return arguments

    def interval(self, name: Token, low: Node, high: Node) -> tree.Interval:
        return tree.Interval(name.value.position, str(name), low, high)

    def binding(self, name: Token, value: Node) -> tree.Binding:
        return tree.Binding(name.value.position, str(name), value)

    def exists(self, value: Node) -> tree.Exists:
        return tree.Exists(value)

    def choice(self, condition: Node, mark: Token, then: Node, colon: Token, otherwise: Node) -> Node:
        operands = (condition, then, otherwise)
        return tree.Operation(mark.value.position, operands, _nesting(mark.value, operands), "?")

    def chain(self, first: Node, *rest: Any) -> Node:
        """Operands with binary operators between them, which all group to the left."""
        operands, waiting = [first], list[Token]()
        for symbol, operand in zip((*rest[::2], None), (*rest[1::2], first), strict=True):
            while waiting and (symbol is None or tree.PRECEDENCE[waiting[-1]] >= tree.PRECEDENCE[symbol]):
                (left, right), done = operands[-2:], waiting.pop()
                nesting = max(left.nesting, right.nesting)
                operands[-2:] = [tree.Operation(done.value.position, (left, right), nesting, str(done))]
            if symbol is not None:
                waiting.append(symbol)
                operands.append(operand)
        return operands[0]

    def bracketed(self, node: Any) -> Any:
        return replace(node, is_bracketed=True) if tree.is_comparison(node) else node

    def unary(self, symbol: Token, operand: Node) -> Node:
        return tree.Operation(symbol.value.position, (operand,), _nesting(symbol.value, (operand,)), str(symbol))

    def number(self, number: Token) -> Node:
        return tree.Number(number.value.position, (), 0, number_of(number.value))

    def name(self, name: Token) -> Node:
        return tree.Name(name.value.position, (), 0, str(name))

    def dimension(self, name: Token, axis: Token) -> Node:
        if not re.fullmatch("[0-9]{1,9}", axis):
            raise ProgramError(f"`{axis}` is not a dimension", axis.value.position, f"The first is `{name}.0`.")
        return tree.ExtentOf(name.value.position, (), 0, str(name), int(axis))

    def call(self, name: Token, arguments: Nodes) -> Node:
        return tree.Invocation(name.value.position, arguments, _nesting(name.value, arguments), str(name))

    def conversion(self, dtype: Token, operand: Node) -> Node:
        nesting = _nesting(dtype.value, (operand,))
        if dtype not in tree.TYPE_NAMES:
            return tree.GenericConversion(dtype.value.position, (operand,), nesting, str(dtype))
        return tree.Conversion(dtype.value.position, (operand,), nesting, tree.TYPE_NAMES[dtype])
