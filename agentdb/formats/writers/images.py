"""Raster images that are embedded in a value as base64."""

import base64
import re
from collections.abc import Callable
from typing import Any, Final

# Providers nest the data in different ways, and the type that a trace declares may be false, so an
# image is known by its first bytes alone. SVG, which can hold scripts and links, is not among them.
_SIGNATURES: Final = {
    "png": rb"\x89PNG\r\n\x1a\n",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8[79]a",
    "webp": rb"RIFF....WEBP",
}
_BASE64: Final = re.compile(r"(?:data:[\w/+.;=-]{0,80};base64,)?([A-Za-z0-9+/_-]{32,}+={0,2})")
_FROM_URL_SAFE: Final = str.maketrans("-_", "+/")  # as Gemini's SDK writes it


def without_images(value: Any, found: Callable[[str], object] | None = None) -> Any:
    """The value with a few words in place of each image. `found` is given each as a data URL."""
    if isinstance(value, dict):
        return {key: without_images(item, found) for key, item in value.items()}
    if isinstance(value, list):
        return [without_images(item, found) for item in value]
    if not isinstance(value, str) or not (match := _BASE64.fullmatch(value)):
        return value
    data = match[1].translate(_FROM_URL_SAFE)
    head = base64.b64decode(data[:16])
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            if found:
                found(f"data:image/{kind};base64,{data}")
            return f"({kind} image, {len(data.rstrip('=')) * 3 // 4:,} bytes)"
    return value
