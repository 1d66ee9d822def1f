"""The values of SSML attributes: times, rates, pitches, volumes and emphasis levels.

Each parser raises `ValueError` for a value that is malformed or exceeds a limit. The limits exist because a
server receives SSML from untrusted clients. They apply to the combined effect of nested elements.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import NamedTuple


class Emphasis(NamedTuple):
    """The effect of an emphasis level: a factor on durations, a pitch shift and a gain."""

    alpha: float
    semitones: float
    decibels: float


BREAK_SECONDS = {"none": 0.0, "x-weak": 0.1, "weak": 0.2, "medium": 0.4, "strong": 0.7, "x-strong": 1.2}
RATE_FACTORS = {"x-slow": 0.5, "slow": 0.75, "medium": 1.0, "fast": 1.25, "x-fast": 1.5, "default": 1.0}
PITCH_SEMITONES = {"x-low": -4.0, "low": -2.0, "medium": 0.0, "high": 2.0, "x-high": 4.0, "default": 0.0}
VOLUME_DECIBELS = {
    "silent": -math.inf,
    "x-soft": -6.0,
    "soft": -3.0,
    "medium": 0.0,
    "loud": 3.0,
    "x-loud": 6.0,
    "default": 0.0,
}
EMPHASIS_LEVELS = {
    "strong": Emphasis(alpha=1.3, semitones=3.0, decibels=4.0),
    "moderate": Emphasis(alpha=1.15, semitones=1.5, decibels=2.0),
    "none": Emphasis(alpha=1.0, semitones=0.0, decibels=0.0),
    "reduced": Emphasis(alpha=0.85, semitones=-1.5, decibels=-3.0),
}

MAX_BREAK_SECONDS = 10
MAX_DURATION_SECONDS = 60
MIN_RATE, MAX_RATE = 0.2, 5
MAX_PITCH_SEMITONES = 24
MAX_VOLUME_DECIBELS = 24

_QUANTITY_PATTERN = re.compile(r"([+-]?)([0-9]{1,20}(?:\.[0-9]*)?|\.[0-9]+)(ms|s|st|%|Hz|dB|)")


class _Quantity(NamedTuple):
    """A number with its unit, which is "" for a bare number and None if the value is not numeric."""

    number: float
    unit: str | None
    is_signed: bool


class Pitch(NamedTuple):
    """A baseline pitch of `scale` times the speaker's mean, plus `offset_hz`.

    This form can represent any nesting of relative and absolute values before the speaker is known.
    """

    scale: float = 1.0
    offset_hz: float = 0.0

    def to_semitones(self, mean_hz: float) -> float:
        """Return the shift from a speaker's mean pitch `mean_hz` to this pitch.

        Raises:
            ValueError: If the shift exceeds `MAX_PITCH_SEMITONES`.
        """
        ratio = self.scale + self.offset_hz / mean_hz
        semitones = 12 * math.log2(ratio) if ratio > 0 else -math.inf
        if abs(round(semitones, 9)) > MAX_PITCH_SEMITONES:
            reference = f" from the speaker's mean of {mean_hz:.0f}Hz" if self.offset_hz else ""
            raise ValueError(
                f"the effective pitch is {semitones:+.1f}st{reference}, "
                f"which exceeds the limit of {MAX_PITCH_SEMITONES}st"
            )
        return semitones


def parse_break_seconds(attributes: Mapping[str, str]) -> float:
    """Return the length of a `<break>`. Its `time` takes precedence over its `strength`."""
    strength = attributes.get("strength", "medium").strip()
    if strength not in BREAK_SECONDS:
        raise ValueError(f"strength must be one of {', '.join(BREAK_SECONDS)}, got {strength!r}")
    if "time" in attributes:
        return parse_seconds("time", attributes["time"], MAX_BREAK_SECONDS)
    return BREAK_SECONDS[strength]


def parse_seconds(attribute: str, value: str, max_seconds: float) -> float:
    """Return the seconds in `value`, which is the time designation in `attribute`."""
    quantity = _parse_quantity(value)
    if quantity.number < 0 or quantity.unit not in ("s", "ms"):
        raise ValueError(f'{attribute} must be a number with the unit s or ms, such as "0.8s", got {value!r}')
    seconds = quantity.number / 1000 if quantity.unit == "ms" else quantity.number
    if seconds > max_seconds:
        raise ValueError(f"{attribute}={value!r} exceeds the limit of {max_seconds}s")
    return seconds


def parse_rate(value: str, inherited_rate: float) -> float:
    """Return the effective speed factor. A label is absolute, and a number multiplies `inherited_rate`."""
    quantity = _parse_quantity(value)
    if value.strip() in RATE_FACTORS:
        return RATE_FACTORS[value.strip()]
    if quantity.unit == "%":
        rate = inherited_rate * (quantity.number / 100 + quantity.is_signed)
    elif quantity.unit == "" and not quantity.is_signed:
        rate = inherited_rate * quantity.number
    else:
        raise ValueError(
            f'rate must be a value such as "70%", "+20%" or "1.2", or one of {", ".join(RATE_FACTORS)}; '
            f"got {value!r}"
        )
    if not MIN_RATE <= round(rate, 9) <= MAX_RATE:
        raise ValueError(
            f"the effective rate is {rate:.0%}, outside the limits of {MIN_RATE:.0%} and {MAX_RATE:.0%}"
        )
    return rate


def parse_pitch(value: str, inherited_pitch: Pitch) -> Pitch:
    """Return the effective pitch. A label and an unsigned value in Hz are absolute; others are relative."""
    quantity = _parse_quantity(value)
    if value.strip() in PITCH_SEMITONES:
        return Pitch(scale=2 ** (PITCH_SEMITONES[value.strip()] / 12))
    if quantity.unit == "Hz" and quantity.is_signed:
        return inherited_pitch._replace(offset_hz=inherited_pitch.offset_hz + quantity.number)
    if quantity.unit == "Hz" and quantity.number > 0:
        return Pitch(scale=0.0, offset_hz=quantity.number)
    if quantity.unit == "st":
        if abs(quantity.number) > 2 * MAX_PITCH_SEMITONES:
            # No inherited pitch can compensate for this, and the power below could overflow.
            raise ValueError(f"pitch={value!r} exceeds the limit of {MAX_PITCH_SEMITONES}st")
        ratio = 2 ** (quantity.number / 12)
    elif quantity.unit == "%" and quantity.number > -100:
        ratio = 1 + quantity.number / 100
    else:
        raise ValueError(
            f'pitch must be a value such as "+2st", "-10%", "+20Hz" or "200Hz", '
            f"or one of {', '.join(PITCH_SEMITONES)}; got {value!r}"
        )
    pitch = Pitch(inherited_pitch.scale * ratio, inherited_pitch.offset_hz * ratio)
    if not pitch.offset_hz:
        # The shift is the same for every speaker, so its limit can be checked already.
        pitch.to_semitones(mean_hz=1.0)
    return pitch


def parse_volume(value: str, inherited_decibels: float) -> float:
    """Return the effective gain in decibels. A label is absolute, and a change adds to the inherited gain.

    SSML 1.0's linear amplitudes are accepted too: a signed percentage, and a number where 100 is the default.
    """
    quantity = _parse_quantity(value)
    if value.strip() in VOLUME_DECIBELS:
        return VOLUME_DECIBELS[value.strip()]
    if quantity.unit == "dB":
        decibels = inherited_decibels + quantity.number
    elif quantity.unit == "%" and quantity.is_signed and quantity.number > -100:
        decibels = inherited_decibels + 20 * math.log10(1 + quantity.number / 100)
    elif quantity.unit == "" and not quantity.is_signed and quantity.number <= 100:
        decibels = 20 * math.log10(quantity.number / 100) if quantity.number else -math.inf
    else:
        raise ValueError(
            f'volume must be a value such as "+3dB", "-20%" or "80", or one of {", ".join(VOLUME_DECIBELS)}; '
            f"got {value!r}"
        )
    if MAX_VOLUME_DECIBELS < abs(decibels) < math.inf:
        raise ValueError(
            f"the effective volume is {decibels:+.1f}dB, which exceeds the limit of {MAX_VOLUME_DECIBELS}dB"
        )
    return decibels


def parse_emphasis(level: str) -> Emphasis:
    """Return the effect of `<emphasis>` with this `level`."""
    if level.strip() not in EMPHASIS_LEVELS:
        raise ValueError(f"level must be one of {', '.join(EMPHASIS_LEVELS)}, got {level!r}")
    return EMPHASIS_LEVELS[level.strip()]


def _parse_quantity(value: str) -> _Quantity:
    match = _QUANTITY_PATTERN.fullmatch(value.strip())
    if match is None:
        return _Quantity(0.0, unit=None, is_signed=False)
    sign, digits, unit = match.groups()
    return _Quantity(float(sign + digits), unit, is_signed=bool(sign))
