"""Render a page that needs no other file, from the shared templates and a package's own."""

import base64
import html
import mimetypes
from pathlib import PurePath

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

# Okabe and Ito's palette, without its yellow.
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")


def page_environment(package: str) -> Environment:
    """Return the Jinja environment of the pages in a package's `templates` folder.

    They can extend "base.html" and import "components.html". Every value is escaped.
    """
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader(__package__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["data_url"] = data_url
    return environment


def data_url(name: str, content: bytes | str) -> str:
    """Return a URL that holds a file's content. The name's suffix gives its media type."""
    media_type = mimetypes.types_map.get(PurePath(name).suffix, "text/plain")
    encoded = content.encode() if isinstance(content, str) else content
    return f"data:{media_type};base64,{base64.b64encode(encoded).decode()}"


def in_frame(page: str) -> str:
    """Return a page in an iframe, which keeps its styles apart from a notebook's."""
    style = "width: 100%; height: 700px; border: 0"
    return f'<iframe sandbox style="{style}" srcdoc="{html.escape(page)}"></iframe>'
