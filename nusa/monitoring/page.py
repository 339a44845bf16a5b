"""review.html: one page that needs no other file."""

import base64
import html
import io
from contextlib import suppress
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from nusa.io.images import ImageSource, open_image
from nusa.monitoring.plot import HEIGHT, WIDTH
from nusa.support.errors import InputError

OPENING = "<!doctype html>\n<!-- nusa review -->"
# Okabe and Ito's palette, without its yellow.
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
THUMBNAIL_SIDE = 200


def render(review: Any) -> str:
    """Return the page of a `Review`."""
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("review.html").render(
        review=review, colours=COLOURS, thumbnail=_thumbnail, width=WIDTH, height=HEIGHT
    )


def render_in_frame(review: Any) -> str:
    """Return the page in an iframe, which keeps its styles apart from a notebook's."""
    style = "width: 100%; height: 700px; border: 0"
    return f'<iframe sandbox style="{style}" srcdoc="{html.escape(render(review))}"></iframe>'


def _thumbnail(source: ImageSource) -> str:
    """Return a small JPEG of the image, in base64."""
    out = io.BytesIO()
    with suppress(InputError):  # the file may have gone since it was scored
        image = open_image(source, side=THUMBNAIL_SIDE)
        image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        image.save(out, "JPEG", quality=80, comment=b"")
    return base64.b64encode(out.getvalue()).decode()
