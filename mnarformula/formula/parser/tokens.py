"""Formula text to tokens, and errors that point at one."""

import re
import unicodedata
from dataclasses import dataclass

from mnarformula.errors import MnarError
from mnarformula.limits import MAX_FORMULA_LENGTH

_PATTERN = re.compile(
    r"""(?P<space>[\s\u200b\ufeff]+)
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
      | (?P<quoted>`[^`]*`)
      | (?P<text>"[^"]*"|'[^']*')
      | (?P<symbol>\*\*|\|\||[<>=!]=|[-+*/:^|&!<>=~,(){}\[\]])""",
    re.VERBOSE,
)
_STRAY = {
    "`": "This backtick is never closed.",
    **dict.fromkeys("'\"", "This quotation mark is never closed."),
    **dict.fromkeys("‘’“”", "This is a curly quotation mark. Type a straight one."),
    **dict.fromkeys("−–—", "This is a typographic dash. Type a plain minus sign."),
    **dict.fromkeys("∼˜", "This only looks like a tilde. Type a plain ~."),
}
_CONTEXT = 50


@dataclass(frozen=True)
class Token:
    """A number, name, quoted (backticked) name, text, symbol, or the end."""

    kind: str
    text: str
    position: int


@dataclass(frozen=True)
class Source:
    """A formula as it was typed."""

    text: str

    def error(self, position: int, message: str) -> MnarError:
        """Make an error that shows the text around `position`, with a caret under it."""
        start, stop = max(position - _CONTEXT, 0), position + _CONTEXT
        before = ("..." if start else "") + self.text[start:position]
        after = self.text[position:stop] + ("..." if stop < len(self.text) else "")
        line = "".join(character if character.isprintable() else " " for character in before + after)
        return MnarError(f"{message}\n    {line}\n    {' ' * len(before)}^")


def name_end(text: str, start: int) -> int:
    """Find where the bare name at `start` ends; `start` itself if there is none."""
    if not (text[start].isalpha() or text[start] in "_."):
        return start
    end = start + 1
    # Combining marks belong to the word in many scripts.
    while end < len(text) and (text[end] in "_." or unicodedata.category(text[end])[0] in "LMN"):
        end += 1
    return end


def tokenize(source: Source) -> list[Token]:
    """Split a formula into tokens, the last of which marks its end."""
    text = source.text
    if len(text) > MAX_FORMULA_LENGTH:
        raise MnarError(
            f"The formula has {len(text):,} characters, and the limit is {MAX_FORMULA_LENGTH:,}. "
            "Use fewer terms or shorter column names."
        )
    tokens, position = [], 0
    while position < len(text):
        if match := _PATTERN.match(text, position):
            kind, end = str(match.lastgroup), match.end()
        else:
            kind, end = "name", name_end(text, position)
        if end == position:
            character = text[position]
            general = (
                f"A formula cannot hold {character!r}. If it is part of a name, put the name in backticks."
            )
            raise source.error(position, _STRAY.get(character, general))
        if kind != "space":
            tokens.append(Token(kind, text[position:end], position))
        position = end
    return [*tokens, Token("end", "", len(text))]
