"""An audit as HTML with its pictures inside. Jinja escapes every name that came from the user."""

import base64
import io
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader
from matplotlib import colormaps
from PIL import Image

from nbhelpers import groups

STAND_IN = (
    "No model was given, so a small CNN was trained on these images as a stand-in. "
    "The findings show what the data invites, not what your own model does."
)


def png_address(pixels: np.ndarray) -> str:
    if pixels.dtype != np.uint8:  # a heat map
        pixels = colormaps["inferno"](pixels / max(pixels.max(), 1e-30), bytes=True)
    file = io.BytesIO()
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    picture.thumbnail((256, 256))
    picture.save(file, "png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


TEMPLATES = Environment(loader=PackageLoader("nbhelpers"), autoescape=True)
TEMPLATES.filters |= {"png": png_address, "points": "{:.1f}".format}


def section(audit: Any) -> str:
    return TEMPLATES.get_template("audit.html").render(audit=audit, rule=groups.RULE)


def page(audit: Any, remedy: Any = None) -> str:
    values = {"audit": audit, "remedy": remedy, "rule": groups.RULE, "stand_in": STAND_IN}
    return TEMPLATES.get_template("audit_report.html").render(values)
