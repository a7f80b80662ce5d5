"""What is wrong with an input, and where, in words that a person can act on."""

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import TypeAlias, TypeVar

from pydantic_core import ErrorDetails

from servesmith.core.errors import Code, ServesmithError

Location: TypeAlias = tuple[str | int, ...]
ErrorT = TypeVar("ErrorT", bound=ServesmithError)

_MOST_SHOWN = 50
_LONGEST_KEY = 100
_WANTED = {
    "bool_type": "true or false",
    "dict_type": "a mapping of keys to values",
    "model_type": "a mapping of keys to values",
    "float_type": "a number",
    "int_type": "a whole number",
    "list_type": "a list, such as [a, b]",
    "string_type": "text",
}


@dataclass(frozen=True)
class Fault:
    message: str
    field: str = ""
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        return ": ".join(part for part in (place, self.field, self.message) if part)


class UnreadableError(Exception):
    """The text is not a document at all, so this is the only fault that can be found."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


def refusal(
    kind: type[ErrorT], faults: Sequence[Fault], hint: str, code: Code | None = None
) -> ErrorT:
    faults = list(dict.fromkeys(faults))  # A template's fault is met by each endpoint that uses it.
    shown = faults[:_MOST_SHOWN]
    lines = [str(fault) for fault in shown]
    if len(faults) > len(shown):
        lines.append(f"and {len(faults) - len(shown)} more")
    if len(faults) > 1:
        lines.insert(0, f"{len(faults)} problems:")
    evidence = {"faults": [asdict(fault) for fault in shown]}
    return kind("\n  ".join(lines), hint=hint, code=code, evidence=evidence)


def field_name(location: Location) -> str:
    parts = (
        f"[{part}]" if isinstance(part, int) else f".{part[:_LONGEST_KEY]}" for part in location
    )
    return "".join(parts).removeprefix(".")


def location_of(error: ErrorDetails) -> Location:
    """Without the steps that pydantic adds for a union's branch or a mapping's key."""
    return tuple(part for part in error["loc"] if not re.fullmatch(r"<\w+>|\[key\]", str(part)))


def unknown_key(key: str, known: Iterable[str], noun: str = "field") -> str:
    options = sorted(known)
    snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", key[:_LONGEST_KEY]).lower()
    if nearest := difflib.get_close_matches(snake_case, options, n=1, cutoff=0.65):
        return f"unknown {noun}: did you mean {nearest[0]}?"
    return f"unknown {noun}: the {noun}s here are {', '.join(options) or 'none'}"


def explain(error: ErrorDetails) -> str:
    kind = error["type"]
    if kind == "too_long" and "max_length" in (limits := error.get("ctx", {})):
        return f"is over the limit of {limits['max_length']} items"
    if kind == "missing":
        return "is required: add it"
    if kind == "string_type" and error["input"] is None:
        return 'has no value: write "" for empty text, put the word in quotes, or remove the line'
    if kind in ("int_type", "float_type") and re.fullmatch(r"[0-9.]+", str(error["input"])):
        return f"must be {_WANTED[kind]}: write it with no quotes, leading zeros or needless point"
    if kind in _WANTED and ":\xa0" in str(error["input"]):
        return f"must be {_WANTED[kind]}: replace the no-break spaces in it with plain ones"
    if kind == "list_type" and isinstance(error["input"], dict):
        return 'must be a list, not a mapping: put "- " before each item, or [ ] around them'
    if kind == "model_type" and isinstance(error["input"], bool):
        return "is a section, not a switch: write its fields or {} to have it, or remove the line"
    if kind in _WANTED:
        return f"must be {_WANTED[kind]}, not {_described(error['input'])}"
    message = error["msg"].removeprefix("Value error, ").replace("Input should be", "must be")
    if error["loc"][-1:] == ("secret",):  # People put the secret itself where its name belongs.
        return message.replace(repr(str(error["input"])[:100]), "this")
    return message


def _described(value: object) -> str:
    # Text is not repeated: in the wrong place, it may well be a secret.
    match value:
        case None:
            return "null"
        case bool():
            return str(value).lower()
        case str():
            return "text"
        case list():
            return "a list"
        case dict():
            return "a mapping"
        case int() | float():
            return f"the number {value}"
    return f"a {type(value).__name__}"
