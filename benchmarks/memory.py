"""This process's memory in bytes, on Linux."""

import re
from pathlib import Path


def _status(field: str) -> int:
    text = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", text)[0]) * 1024


def resident() -> int:
    return _status("VmRSS")


def peak() -> int:
    return _status("VmHWM")


def reset_peak() -> int:
    """Lowers the peak to the resident size, and returns that."""
    Path("/proc/self/clear_refs").write_text("5")
    return resident()
