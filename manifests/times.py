"""Times as people write them."""

import math
import re

from ..common.errors import UserError

SECONDS_IN = {
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["ms", "msec", "millis", "millisecond", "milliseconds"], 0.001),
}
FRAMES = "frames"
WITH_UNIT = re.compile(r"(\d+(?:\.\d+)?)\s*([a-z]+)\s*")


def parse_seconds(where: str, value: object, unit: str = "s", frame_rate: float | None = None) -> float:
    """Read 65.5, 1:05.5, 00:01:05.5, 1m5.5s or the timecode 00:01:05:12. A bare number is in `unit`."""
    if unit == "s" and isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e15:
        return round(float(value), 9)
    text = str(value).strip().lower()
    timecode = re.fullmatch(r"(\d+(?::[0-5]\d){2})([:;])(\d{2,3})", text)
    if (timecode or (unit == FRAMES and ":" not in text)) and not frame_rate:
        raise UserError(
            f"{where}: '{text[:60]}' counts frames, so it needs the frame rate. Add an 'fps' column, or write seconds."
        )
    if unit in (FRAMES, "ms") and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
        raise UserError(f"{where}: the time '{text}' is ambiguous, as its point may mark thousands. Leave it out.")
    if timecode and frame_rate:
        labelled = _clock(timecode[1]) + int(timecode[3]) / math.ceil(frame_rate)
        # At 29.97 frames a second a timecode falls behind, unless it drops numbers and says so with a semicolon.
        seconds = labelled * (1 if timecode[2] == ";" else math.ceil(frame_rate) / frame_rate)
    elif re.fullmatch(r"\d+(:[0-5]?\d){1,2}(\.\d+)?", text):
        seconds = _clock(text)
    elif text and not WITH_UNIT.sub("", text):
        seconds = sum(float(number) * SECONDS_IN.get(word, math.nan) for number, word in WITH_UNIT.findall(text))
    else:
        seconds = _number(text) / frame_rate if unit == FRAMES and frame_rate else _number(text) * SECONDS_IN[unit]
    if not math.isfinite(seconds):
        raise UserError(f"{where}: '{text[:60]}' is not a time. Write seconds (65.5), 1:05.5, 00:01:05.5 or 1m5s.")
    return round(seconds, 9)


def parse_frame_rate(where: str, value: object) -> float:
    frames, slash, seconds = str(value).partition("/")
    rate = _number(frames) / (_number(seconds) or math.nan) if slash else _number(frames)
    if not 0 < rate < math.inf:
        raise UserError(f"{where}: '{str(value)[:60]}' is not a frame rate. Write one such as 25 or 29.97.")
    return rate


def split_pairs(cell: str) -> list[list[str]] | None:
    """The moments in a cell such as `[1, 2]`, `[[1, 2], [4, 5]]` or `1:05 - 1:12`. None if it holds something else."""
    if span := re.fullmatch(r"\s*(\d[^-–]*?)\s*(?:-->|-|–| to )\s*(\d[^-–]*?)\s*", cell[:200]):  # noqa: RUF001
        return [[span[1], span[2]]]
    groups = [group for group in re.split(r"[][()]", cell) if group.strip(" ,;")]
    pairs = [re.split(r"\s*[,;]\s*|\s+", re.sub("[\"']", "", group).strip()) for group in groups]
    return pairs if all(len(pair) == 2 for pair in pairs) and cell.strip().startswith(("[", "(")) else None


def _clock(text: str) -> float:
    return sum(float(part) * 60**power for power, part in enumerate(reversed(text.split(":"))))


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
