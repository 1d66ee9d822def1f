"""Errors and warnings about a corpus, grouped so that each reason is reported once for all affected files."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

logger = logging.getLogger(__name__)

MAX_EXAMPLES = 3  # The number of names that a message lists before it truncates the list.


class ValidationIssue(NamedTuple):
    """One problem with a file, a line or an utterance.

    Attributes:
        location: The affected file, line or utterance.
        reason: What is wrong. Issues are grouped by this text, so it must not contain per-file values.
        detail: The values specific to this location, if any.
    """

    location: str
    reason: str
    detail: str = ""


class CorpusError(ValueError):
    """The base class of errors about a single file or utterance.

    Args:
        reason: What is wrong, as in `ValidationIssue`.
        detail: The values specific to this file or utterance, if any.
    """

    def __init__(self, reason: str, detail: str = "") -> None:
        # Both go into `args`, so that the error can be pickled in a worker process.
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.reason} ({self.detail})" if self.detail else self.reason


class InvalidFileError(CorpusError):
    """A file is corrupt, ambiguous or inconsistent with another. This is fatal unless `skip_bad` is set."""


class UnusableUtteranceError(CorpusError):
    """A file is valid but provides no training targets. The utterance is skipped with a warning."""


@dataclass
class ValidationReport:
    """The issues collected while reading one corpus.

    Attributes:
        invalid: Issues that are fatal unless `skip_bad` is set.
        unusable: Issues for which the utterance is always skipped.
    """

    invalid: list[ValidationIssue] = field(default_factory=list)
    unusable: list[ValidationIssue] = field(default_factory=list)

    def add_error(self, location: str | Path, error: Exception) -> None:
        """Record the `error` that was raised while reading `location`."""
        location = str(location)
        if isinstance(error, CorpusError):
            issue = ValidationIssue(location, error.reason, error.detail)
        else:
            # Remove the path from the reason, so that the same error in many files forms one group.
            reason = getattr(error, "strerror", None) or str(error).replace(location, "the file")
            issue = ValidationIssue(location, reason)
        issues = self.unusable if isinstance(error, UnusableUtteranceError) else self.invalid
        issues.append(issue)


def format_examples(names: Sequence[object]) -> str:
    """Join the first `MAX_EXAMPLES` items of `names` with commas, and add an ellipsis if there are more."""
    examples = ", ".join(str(name) for name in names[:MAX_EXAMPLES])
    return f"{examples}, …" if len(names) > MAX_EXAMPLES else examples


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or plural of `noun`, as in "1 file" or "2,000 files"."""
    return f"{count} {noun}" if count == 1 else f"{count:,} {noun}s"


def log_skipped(issues: Iterable[ValidationIssue], noun: str = "utterance") -> None:
    """Log one warning for each reason, such as "Skipped 892 utterances: no alignment (a, b, c, …)".

    Args:
        issues: One issue for each skipped item.
        noun: The singular name of the type of item.
    """
    for reason, group in _group_by_reason(issues).items():
        logger.warning(
            "Skipped %s: %s (%s)", format_count(len(group), noun), reason, _format_locations(group)
        )
        _log_truncated_group(group)


def raise_validation_issues(issues: Sequence[ValidationIssue]) -> None:
    """Raise a single error that summarizes `issues`, or do nothing if there are none.

    Args:
        issues: The fatal issues.

    Raises:
        ValueError: If `issues` is not empty. The message has one line for each distinct reason.
    """
    lines = []
    for reason, group in _group_by_reason(issues).items():
        if len(group) == 1:
            lines.append(_format_issue(group[0]))
        else:
            lines.append(f"{len(group)} times: {reason} ({_format_locations(group)})")
        _log_truncated_group(group)
    if len(lines) > 1:
        lines.insert(0, f"{len(issues)} problems:")
    if lines:
        raise ValueError("\n  ".join(lines))


def _group_by_reason(issues: Iterable[ValidationIssue]) -> dict[str, list[ValidationIssue]]:
    groups = defaultdict(list)
    for issue in issues:
        groups[issue.reason].append(issue)
    return groups


def _format_issue(issue: ValidationIssue) -> str:
    summary = f"{issue.location}: {issue.reason}"
    return f"{summary} ({issue.detail})" if issue.detail else summary


def _format_locations(group: list[ValidationIssue]) -> str:
    return format_examples(
        [f"{issue.location} [{issue.detail}]" if issue.detail else issue.location for issue in group]
    )


def _log_truncated_group(group: list[ValidationIssue]) -> None:
    """Log every issue at debug level if the summary of `group` lists only some of them."""
    if len(group) > MAX_EXAMPLES:
        for issue in group:
            logger.debug("%s", _format_issue(issue))
