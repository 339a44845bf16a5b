"""Small copies of images, for a page that needs no other file."""

import io
from contextlib import suppress

from nusa.io.images import ImageSource, open_image
from nusa.monitoring.heat_maps import HeatMap
from nusa.pages.rendering import data_url
from nusa.support.errors import InputError

JPEG_QUALITY = 80


def image_url(source: ImageSource | HeatMap, side: int) -> str:
    """Return a URL that holds a JPEG of the image, of at most `side` pixels each way."""
    out = io.BytesIO()
    with suppress(InputError):  # the file may have gone since it was scored
        image = source.draw(side) if isinstance(source, HeatMap) else open_image(source, side=side)
        image.thumbnail((side, side))
        image.save(out, "JPEG", quality=JPEG_QUALITY, comment=b"")
    return data_url("image.jpg", out.getvalue())
