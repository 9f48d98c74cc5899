"""Text as lines of classed pieces. The page makes text nodes of them, so no markup ever travels."""

import re
from itertools import groupby
from typing import Literal

from pygments.lexer import Lexer, RegexLexer, bygroups, words
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, Operator, String, Text, _TokenType

from polyevo.dsl.builtins import BUILTINS
from polyevo.dsl.syntax.scanner import KEYWORDS
from polyevo.dsl.syntax.tree import TYPE_NAMES

Language = Literal["polyevo", "schedule", "c", "cuda", "python", "bash"]
Lines = list[list[tuple[str, str]]]  # each piece's class, or "", and its text

# The first that holds a token's type names its class.
_CLASSES = (
    (Comment.Preproc, "keyword"),
    (Comment, "comment"),
    (Keyword.Type, "type"),
    (Keyword, "keyword"),
    (Operator.Word, "keyword"),
    (Name.Builtin, "call"),
    (Name.Function, "call"),
    (Name.Variable, "type"),
    (Number, "number"),
    (String, "string"),
)


class _ProgramLexer(RegexLexer):  # type: ignore[misc]
    """No token spans lines, so the editor can keep the colours of the lines that have not changed."""

    tokens = {  # noqa: RUF012
        "root": [
            (r"#.*", Comment),
            (r"(?:[+*]|min|max)=(?!=)!?|arg(?:min|max)=!", Operator.Word),
            (r"for(?=[ \t]+\w+[ \t]+in\b)|relaxed(?=[ \t]+def\b)", Keyword),
            (r"frozen(?=[ \t]+(?!in\b|where\b)[^\W\d])", Keyword),
            (words(sorted(KEYWORDS), suffix=r"\b"), Keyword),
            (words(sorted(TYPE_NAMES), suffix=r"\b"), Keyword.Type),
            (words(sorted({*BUILTINS, "min", "max", "abs"}), suffix=r"(?=\()"), Name.Builtin),
            (r"\.?[0-9](?:[eEpP][+-]|[\w.])*", Number),
            (r"\w+|\s+|.", Text),
        ]
    }


class _ScheduleLexer(RegexLexer):  # type: ignore[misc]
    """Each line has the tree's branches, the kind of a node, and its content."""

    tokens = {  # noqa: RUF012
        "root": [
            (r"([ │├└─]*)(mark)( .*\n)", bygroups(Comment, Keyword, Keyword.Type)),
            (r"([ │├└─]*)(\w*)(.*\n)", bygroups(Comment, Keyword, Text)),
        ]
    }


_OWN_LEXERS = {"polyevo": _ProgramLexer, "schedule": _ScheduleLexer}


def highlight(text: str, language: Language) -> Lines:
    lexer: Lexer = _OWN_LEXERS[language]() if language in _OWN_LEXERS else get_lexer_by_name(language)
    lines: Lines = [[]]
    tokens = lexer.get_tokens_unprocessed(re.sub(r"\r\n?", "\n", text) + "\n")
    for kind, run in groupby(tokens, lambda token: _class_of(token[1])):
        for number, piece in enumerate("".join(token[2] for token in run).split("\n")):
            if number:
                lines.append([])
            if piece:
                lines[-1].append((kind, piece))
    return lines[:-1]


def _class_of(token: _TokenType) -> str:
    return next((name for family, name in _CLASSES if token in family), "")
