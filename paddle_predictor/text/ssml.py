"""A parser for the supported subset of SSML 1.1 (https://www.w3.org/TR/speech-synthesis11/)."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, NoReturn
from xml.parsers import expat

from paddle_predictor.text import ssml_attributes
from paddle_predictor.text.ssml_attributes import EMPHASIS_LEVELS, Emphasis, Pitch

SSML_NAMESPACE = "http://www.w3.org/2001/10/synthesis"
MAX_NESTING_DEPTH = 16

# The attributes of each supported element. Namespace declarations are accepted on all of them.
SUPPORTED_ATTRIBUTES = {
    "speak": ("version", "xml:lang", "xml:base", "xsi:schemaLocation"),
    "p": ("xml:lang", "xml:id"),
    "s": ("xml:lang", "xml:id"),
    "break": ("time", "strength"),
    "prosody": ("rate", "pitch", "volume", "duration"),
    "emphasis": ("level",),
    "mark": ("name",),
    "sub": ("alias",),
    "say-as": ("interpret-as", "pinyin"),
}
_REQUIRES_ATTRIBUTE = ("prosody", "mark", "sub", "say-as")
_EMPTY_ELEMENTS = ("break", "mark")
_TEXT_ONLY_ELEMENTS = ("sub", "say-as")

SubstitutionKind = Literal["alias", "characters", "digits", "cardinal"]
_INTERPRETATIONS: dict[str, SubstitutionKind] = {
    "characters": "characters",
    "digits": "digits",
    "cardinal": "cardinal",
    "number": "cardinal",
}

# Case is ignored so that `<SPEAK>` is rejected by the parser instead of being read aloud.
_ROOT_TAG_PATTERN = re.compile(r"<((?:[\w.-]+:)?speak)(?:\s[^<>]*)?/?>", re.IGNORECASE)
# `<p>`, `<s>`, and `<sub>` or `<mark>` without their attribute are omitted, because they are also HTML.
_FRAGMENT_TAG_PATTERN = re.compile(
    r"<(?:break|prosody|emphasis|say-as)(?:\s[^<>]*)?/?>|<(?:sub\s+alias|mark\s+name)\s*=[^<>]*>",
    re.IGNORECASE,
)
_PROLOG_PATTERN = re.compile(r"<\?xml|<!")
_TAG_PATTERN = re.compile(r"<[/!?]?[A-Za-z-][^<>]*>")
_REFERENCE_PATTERN = re.compile(r"&(?:#\w+|lt|gt|amp|quot|apos);")
# In a text without `<speak>`, a `<` or `&` that starts no markup is ordinary text.
_LITERAL_PATTERN = re.compile(f"(?!{_TAG_PATTERN.pattern})<|(?!{_REFERENCE_PATTERN.pattern})&")
_SURROGATE_PATTERN = re.compile("[\ud800-\udfff]")
_PLACEHOLDER = "\ufffd"
_SYNTAX_HINTS = {
    expat.errors.XML_ERROR_INVALID_TOKEN: " (in text, write & as &amp; and < as &lt;)",
    expat.errors.XML_ERROR_NO_ELEMENTS: " (an element is not closed)",
}
# The English frontend reads two words as one if only this punctuation separates them.
_UNSPACED_PUNCTUATION_PATTERN = re.compile('[.:…—"”)][A-Za-z]')


class Break(NamedTuple):
    """A `<break>` of `seconds`, at `offset` in the source."""

    offset: int
    seconds: float


class MarkElement(NamedTuple):
    """A `<mark>` with its `name`, at `offset` in the source."""

    offset: int
    name: str


class ProsodyElement(NamedTuple):
    """A `<prosody>` or `<emphasis>` element. All values but `seconds` include those of its ancestors.

    Attributes:
        start: The offset of its start tag in the source.
        end: The offset of its end tag in the source.
        rate: The speed as a factor; above 1 is faster.
        pitch: The baseline pitch.
        decibels: The gain.
        emphasis: The effect of the innermost `<emphasis>`, which applies on top of the other values.
        seconds: The element's own `duration`, if it has one.
    """

    start: int = 0
    end: int = 0
    rate: float = 1.0
    pitch: Pitch = Pitch()
    decibels: float = 0.0
    emphasis: Emphasis = EMPHASIS_LEVELS["none"]
    seconds: float | None = None


class PinyinElement(NamedTuple):
    """A `<say-as pinyin>` element that contains `plain_text[start:end]`."""

    start: int
    end: int
    syllables: str


class Substitution(NamedTuple):
    """A `<sub>` or `<say-as interpret-as>` element, which changes how `plain_text[start:end]` is read.

    `alias` is the text to read if `kind` is "alias", and is empty otherwise.
    """

    start: int
    end: int
    kind: SubstitutionKind
    alias: str = ""


@dataclass
class SsmlDocument:
    """A parsed text. For a text without SSML, `plain_text` equals `source` and there are no elements.

    Attributes:
        source: The text as the caller passed it.
        plain_text: The text without tags, with character references decoded.
        source_starts: The offset in `source` at which each character of `plain_text` starts.
        source_ends: The offset in `source` at which each character of `plain_text` ends.
        tag_offsets: The offset in `source` of each tag, ascending.
        breaks: The `<break>` elements, in document order.
        marks: The `<mark>` elements, in document order.
        prosody_elements: The `<prosody>` and `<emphasis>` elements, each after its descendants.
        pinyin_elements: The `<say-as pinyin>` elements, in document order.
        substitutions: The `<sub>` and `<say-as interpret-as>` elements, in document order.
        token_boundaries: The offsets in `plain_text` at which tags separate two words, ascending and unique.
            They include the sentence boundaries and both ends of each substitution.
        sentence_boundaries: The offsets in `plain_text` of `<s>` and `<p>` tags, ascending and unique.
        paragraph_boundaries: The offsets in `plain_text` of `<p>` tags, ascending and unique.
    """

    source: str
    plain_text: str = ""
    source_starts: list[int] = field(default_factory=list)
    source_ends: list[int] = field(default_factory=list)
    tag_offsets: list[int] = field(default_factory=list)
    breaks: list[Break] = field(default_factory=list)
    marks: list[MarkElement] = field(default_factory=list)
    prosody_elements: list[ProsodyElement] = field(default_factory=list)
    pinyin_elements: list[PinyinElement] = field(default_factory=list)
    substitutions: list[Substitution] = field(default_factory=list)
    token_boundaries: list[int] = field(default_factory=list)
    sentence_boundaries: list[int] = field(default_factory=list)
    paragraph_boundaries: list[int] = field(default_factory=list)

    @classmethod
    def from_plain_text(cls, text: str) -> SsmlDocument:
        """Return the document in which every character of `text` is literal."""
        return cls(text, text, list(range(len(text))), list(range(1, len(text) + 1)))

    @property
    def has_controls(self) -> bool:
        """Whether the document requests anything that PaddleSpeech would not do by itself."""
        return bool(
            self.breaks
            or self.marks
            or self.prosody_elements
            or self.substitutions
            or self.sentence_boundaries
        )

    def to_plain_offset(self, source_offset: int) -> int:
        """Return the offset in `plain_text` of the first character at or after `source_offset`."""
        return bisect_left(self.source_starts, source_offset)


def contains_ssml(text: str) -> bool:
    """Return whether `parse_ssml` treats `text` as SSML, and not as plain text."""
    return bool(_ROOT_TAG_PATTERN.search(text) or _FRAGMENT_TAG_PATTERN.search(text))


def parse_ssml(source: str) -> SsmlDocument:
    """Parse a text that may contain SSML.

    As in PaddleSpeech, plain text may precede and follow the `<speak>` element. A text without `<speak>` is
    parsed as the content of one if it has a tag that only SSML has, and is plain text otherwise.

    Args:
        source: Plain text or SSML.

    Returns:
        The plain text, the elements, and the mapping back to offsets in `source`.

    Raises:
        ValueError: If the SSML is malformed, unsupported or exceeds a limit. The message lists every problem.
    """
    if not contains_ssml(source):
        return SsmlDocument.from_plain_text(source)
    parser = _SsmlParser(source)
    if root_tag := _ROOT_TAG_PATTERN.search(source):
        start, end = _find_xml_range(source, root_tag)
        parser.append_source_text(0, start)
        parser.parse_xml(source[start:end], start)
        parser.append_source_text(end, len(source))
    else:
        parser.parse_xml(f"<speak>{_LITERAL_PATTERN.sub(_PLACEHOLDER, source)}</speak>", -len("<speak>"))
    return parser.build_document()


def _find_xml_range(source: str, root_tag: re.Match[str]) -> tuple[int, int]:
    """Return the start and end of the XML document in `source`, including its prolog."""
    prolog = _PROLOG_PATTERN.search(source, 0, root_tag.start())
    start, end = (prolog or root_tag).start(), len(source)
    end_tag_offset = source.rfind(f"</{root_tag[1]}")
    if end_tag_offset > start:
        end = source.find(">", end_tag_offset) + 1 or end
    if outside_tag := _TAG_PATTERN.search(source, 0, start) or _TAG_PATTERN.search(source, end):
        raise ValueError(f"invalid SSML: {outside_tag[0]} is outside <speak>")
    return start, end


class _OpenElement(NamedTuple):
    """An element whose end tag has not been parsed yet.

    Attributes:
        name: Its name, without the prefix if that denotes the SSML namespace.
        attributes: Its attributes, without namespace declarations.
        plain_start: The offset of its content in the plain text.
        prosody: The prosody of its content.
        ssml_prefixes: The prefixes that denote the SSML namespace in its content.
    """

    name: str
    attributes: dict[str, str]
    plain_start: int
    prosody: ProsodyElement
    ssml_prefixes: frozenset[str]


class _SsmlParser:
    """Builds an `SsmlDocument` from expat's events, and collects all problems for a single error.

    Expat's namespace processing is off, because documents for cloud services use undeclared prefixes such as
    `amazon:`. Those elements should be reported by name, not as a syntax error.
    """

    def __init__(self, source: str) -> None:
        self._document = SsmlDocument(source)
        self._text_parts: list[str] = []
        self._open_elements: list[_OpenElement] = []
        self._problems: list[str] = []
        self._plain_tag_offsets: list[int] = []
        self._last_end_tag_plain_offset = -1

    def append_source_text(self, start: int, end: int) -> None:
        """Append `source[start:end]` to the plain text."""
        self._text_parts.append(self._document.source[start:end])
        self._document.source_starts += range(start, end)
        self._document.source_ends += range(start + 1, end + 1)

    def parse_xml(self, xml: str, source_offset: int) -> None:
        """Parse `xml`, whose characters correspond one to one to those of the source from `source_offset`."""
        # UTF-8 cannot encode a lone surrogate. Text is copied from the source, so the plain text keeps it.
        self._xml_bytes = _SURROGATE_PATTERN.sub(_PLACEHOLDER, xml).encode()
        self._byte_offset, self._source_offset = 0, source_offset
        self._expat = expat.ParserCreate("utf-8")
        self._expat.StartDoctypeDeclHandler = _reject_dtd
        self._expat.StartElementHandler = self._handle_start_tag
        self._expat.EndElementHandler = self._handle_end_tag
        self._expat.CharacterDataHandler = self._handle_text
        try:
            self._expat.Parse(self._xml_bytes, True)
        except expat.ExpatError as error:
            offset = self._get_source_offset()
            excerpt = self._document.source[max(offset - 15, 0) : offset + 15]
            reason = expat.ErrorString(error.code)
            hint = _SYNTAX_HINTS.get(reason, "")
            self._problems.append(f"the XML is not well formed: {reason}, near {excerpt!r}{hint}")
        finally:
            # The handlers form a reference cycle, which would keep a large document alive.
            del self._expat

    def build_document(self) -> SsmlDocument:
        """Return the finished document, or raise `ValueError` with every problem that was found."""
        if self._problems:
            self._raise_problems()
        document = self._document
        document.plain_text = "".join(self._text_parts)
        document.token_boundaries += document.sentence_boundaries
        document.token_boundaries += [
            offset
            for offset in self._plain_tag_offsets
            if offset and _UNSPACED_PUNCTUATION_PATTERN.match(document.plain_text, offset - 1)
        ]
        for offsets in (
            document.token_boundaries,
            document.sentence_boundaries,
            document.paragraph_boundaries,
        ):
            offsets[:] = sorted(set(offsets))
        return document

    def _raise_problems(self) -> NoReturn:
        problems = list(dict.fromkeys(self._problems))
        message = ". ".join(problems)
        if len(problems) > 1:
            message = " ".join(f"({number}) {problem}." for number, problem in enumerate(problems, 1))
        if any(problem.endswith("is not supported") for problem in problems):
            message = (
                f"{message.removesuffix('.')}. The supported elements are {', '.join(SUPPORTED_ATTRIBUTES)}"
            )
        raise ValueError(f"invalid SSML: {message}")

    @contextmanager
    def _record_problem(self, element_name: str) -> Iterator[None]:
        """Record a `ValueError` from parsing an attribute of `element_name`, and continue."""
        try:
            yield
        except ValueError as error:
            self._problems.append(f"in <{element_name}>, {error}")

    def _get_source_offset(self) -> int:
        """Return the offset of the current event in characters of the source. Expat counts bytes."""
        byte_offset = max(self._expat.CurrentByteIndex, self._byte_offset)
        self._source_offset += len(self._xml_bytes[self._byte_offset : byte_offset].decode(errors="ignore"))
        self._byte_offset = byte_offset
        return self._source_offset

    def _record_tag(self, name: str) -> tuple[int, int]:
        """Record the boundaries at a tag, and return its offsets in the source and the plain text."""
        document = self._document
        source_offset, plain_offset = self._get_source_offset(), len(document.source_starts)
        if 0 <= source_offset < len(document.source):  # The tags of an implicit `<speak>` are out of range.
            document.tag_offsets.append(source_offset)
        self._plain_tag_offsets.append(plain_offset)
        if name == "p":
            document.paragraph_boundaries.append(plain_offset)
        if name in ("p", "s"):
            document.sentence_boundaries.append(plain_offset)
        return source_offset, plain_offset

    def _handle_start_tag(self, qualified_name: str, all_attributes: dict[str, str]) -> None:
        parent = self._open_elements[-1] if self._open_elements else None
        prefix, _, local_name = qualified_name.rpartition(":")
        # The root's prefix denotes SSML whatever it is bound to, just as the default namespace does.
        ssml_prefixes = parent.ssml_prefixes if parent else frozenset({"", prefix})
        attributes = {}
        for attribute, value in all_attributes.items():
            if attribute.partition(":")[0] != "xmlns":
                attributes[attribute] = value
            elif value == SSML_NAMESPACE:
                ssml_prefixes |= {attribute.partition(":")[2]}
        name = local_name if prefix in ssml_prefixes else qualified_name
        self._check_element(name, attributes, parent)

        source_offset, plain_offset = self._record_tag(name)
        if name in _EMPTY_ELEMENTS or plain_offset == self._last_end_tag_plain_offset:
            self._document.token_boundaries.append(plain_offset)
        prosody = parent.prosody if parent else ProsodyElement()
        if name == "break":
            with self._record_problem(name):
                seconds = ssml_attributes.parse_break_seconds(attributes)
                self._document.breaks.append(Break(source_offset, seconds))
        elif name == "mark":
            self._document.marks.append(MarkElement(source_offset, attributes.get("name", "")))
        elif name in ("prosody", "emphasis"):
            prosody = self._parse_prosody(
                name, attributes, prosody._replace(start=source_offset, seconds=None)
            )
        self._open_elements.append(_OpenElement(name, attributes, plain_offset, prosody, ssml_prefixes))

    def _check_element(self, name: str, attributes: dict[str, str], parent: _OpenElement | None) -> None:
        if len(self._open_elements) > MAX_NESTING_DEPTH:
            self._problems.append(f"the nesting depth exceeds the limit of {MAX_NESTING_DEPTH} elements")
            self._raise_problems()
        if name not in SUPPORTED_ATTRIBUTES:
            if name.lower() in SUPPORTED_ATTRIBUTES:
                self._problems.append(f"<{name}> must be written <{name.lower()}>, as SSML is case-sensitive")
            else:
                self._problems.append(f"<{name}> is not supported")
            return
        supported = ", ".join(SUPPORTED_ATTRIBUTES[name])
        self._problems += [
            f"<{name}> does not support {attribute} (its attributes are {supported})"
            for attribute in attributes
            if attribute not in SUPPORTED_ATTRIBUTES[name]
        ]
        if name in _REQUIRES_ATTRIBUTE and not attributes:
            self._problems.append(f"<{name}> needs an attribute ({supported})")
        if parent is None:
            if name != "speak":
                self._problems.append(f"<{name}> is outside <speak>")
        elif name == "speak" or parent.name in (*_EMPTY_ELEMENTS, *_TEXT_ONLY_ELEMENTS):
            self._problems.append(f"<{name}> is not allowed inside <{parent.name}>")

    def _parse_prosody(
        self, name: str, attributes: dict[str, str], prosody: ProsodyElement
    ) -> ProsodyElement:
        """Return the inherited `prosody`, updated by the attributes of `<prosody>` or `<emphasis>`."""
        if name == "emphasis":
            with self._record_problem(name):
                emphasis = ssml_attributes.parse_emphasis(attributes.get("level", "moderate"))
                prosody = prosody._replace(emphasis=emphasis)
            return prosody
        for attribute, value in attributes.items():
            with self._record_problem(name):
                if attribute == "rate":
                    prosody = prosody._replace(rate=ssml_attributes.parse_rate(value, prosody.rate))
                elif attribute == "pitch":
                    prosody = prosody._replace(pitch=ssml_attributes.parse_pitch(value, prosody.pitch))
                elif attribute == "volume":
                    prosody = prosody._replace(decibels=ssml_attributes.parse_volume(value, prosody.decibels))
                elif attribute == "duration":
                    limit = ssml_attributes.MAX_DURATION_SECONDS
                    prosody = prosody._replace(seconds=ssml_attributes.parse_seconds(attribute, value, limit))
        return prosody

    def _handle_end_tag(self, qualified_name: str) -> None:
        element = self._open_elements.pop()
        source_offset, plain_offset = self._record_tag(element.name)
        self._last_end_tag_plain_offset = plain_offset
        if element.name in ("prosody", "emphasis"):
            self._document.prosody_elements.append(element.prosody._replace(end=source_offset))
        elif element.name in _TEXT_ONLY_ELEMENTS:
            with self._record_problem(element.name):
                self._add_pronunciation(element, plain_offset)

    def _add_pronunciation(self, element: _OpenElement, end: int) -> None:
        """Add a `<sub>` or `<say-as>` element whose content ends at `end` in the plain text."""
        start, attributes = element.plain_start, element.attributes
        if element.name == "sub":
            substitution = Substitution(start, end, "alias", attributes.get("alias", ""))
        elif "interpret-as" in attributes:
            interpretation = attributes["interpret-as"].strip()
            if interpretation not in _INTERPRETATIONS:
                raise ValueError(
                    f"interpret-as must be one of {', '.join(_INTERPRETATIONS)}, got {interpretation!r}"
                )
            if "pinyin" in attributes:
                raise ValueError("interpret-as and pinyin are mutually exclusive")
            substitution = Substitution(start, end, _INTERPRETATIONS[interpretation])
        else:
            self._document.pinyin_elements.append(PinyinElement(start, end, attributes.get("pinyin", "")))
            return
        if start == end:
            raise ValueError("the content must not be empty")
        self._document.substitutions.append(substitution)
        self._document.token_boundaries += [start, end]

    def _handle_text(self, text: str) -> None:
        parent_name = self._open_elements[-1].name
        if parent_name in _EMPTY_ELEMENTS and text.strip():
            self._problems.append(f"<{parent_name}> must be empty, but contains {text.strip()[:20]!r}")
        document, offset = self._document, self._get_source_offset()
        # Expat reports each character reference and each line break as a separate event.
        reference = _REFERENCE_PATTERN.match(document.source, offset) if len(text) == 1 else None
        if reference or text == "\n":
            line_break_length = 2 if document.source.startswith("\r\n", offset) else 1
            self._text_parts.append(text)
            document.source_starts.append(offset)
            document.source_ends.append(reference.end() if reference else offset + line_break_length)
        else:
            self.append_source_text(offset, offset + len(text))


def _reject_dtd(*declaration: object) -> NoReturn:
    # A DTD can define entities that expand exponentially.
    raise ValueError("invalid SSML: a DTD (<!DOCTYPE>) is not supported")
