"""review.html: one page that needs nothing but itself."""

import base64
import html
import io
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from nusa.io.images import open_image
from nusa.support.arrays import Array
from nusa.support.errors import InputError

OPENING = "<!doctype html>\n<!-- nusa review -->"
# Okabe and Ito's palette, without its yellow.
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
WIDTH, HEIGHT, MARGIN = 400, 300, 20
DOTS, NAMES = 600, 12  # at most: of each kind of row, and of known classes


class Plot(NamedTuple):
    dots: list[tuple[float, float, int]]  # x, y, and a group; 0 for scattered, -1 for known rows
    names: list[tuple[float, float, str, int]]


def place(
    passed: Array, nearest: Array, flagged: Array, groups: Array, classes: Sequence[Any]
) -> Plot | None:
    """All rows in the plane that best spreads the centres of the known classes and the groups."""
    points, kinds = np.concatenate([passed, flagged]), np.r_[np.full(len(passed), -1), groups]
    if len(points) < 3:
        return None
    counts = np.bincount(nearest)
    common = [c for c in np.argsort(-counts, kind="stable")[:NAMES] if counts[c]]
    named = [(flagged[groups == g], str(g), int(g)) for g in np.unique(groups[groups > 0])]
    named += [(passed[nearest == c], str(classes[c]), -1) for c in common]
    centres = np.array([np.median(rows, 0) for rows, _, _ in named]).reshape(-1, points.shape[1])
    # The rows themselves, at a small weight, decide whatever the centres leave open.
    middle = np.median(points, 0)
    spread = np.r_[
        centres - centres.mean(0) if named else centres,
        (points - middle) * 0.3 / len(points) ** 0.5,
    ]
    axes = np.zeros((points.shape[1], 2))
    found = np.linalg.svd(spread, full_matrices=False)[2][:2].T
    axes[:, : found.shape[1]] = found
    low, high = np.quantile(points @ axes, [0.005, 0.995], axis=0)
    low, high = np.min([low, *centres @ axes], 0), np.max([high, *centres @ axes], 0)

    def drawn(rows: Array) -> Array:
        share = ((rows @ axes - low) / np.where(high > low, high - low, 1)).clip(0, 1)
        return (MARGIN + share * [WIDTH - 2 * MARGIN, HEIGHT - 2 * MARGIN]).round(1)

    shown = np.concatenate(
        [np.flatnonzero(side)[:DOTS] for side in (kinds < 0, kinds == 0, kinds > 0)]
    )
    dots = [
        (x, y, int(kind))
        for (x, y), kind in zip(drawn(points[shown]).tolist(), kinds[shown], strict=True)
    ]
    return Plot(dots, _legible(drawn(centres), [entry[1:] for entry in named]))


def _legible(
    places: Array, entries: Sequence[tuple[str, int]]
) -> list[tuple[float, float, str, int]]:
    """Each name at or near its place, within the plot, and left out if it would cover another."""
    names: list[tuple[float, float, str, int]] = []
    for (x, y), (name, kind) in zip(places.tolist(), entries, strict=True):
        text = name if len(name) <= 20 else f"{name[:19]}…"
        x = min(max(x, 4 * len(text)), WIDTH - 4 * len(text))
        for height in (y, y - 15, y + 15):
            if not any(
                abs(x - a) < 4 * (len(text) + len(t)) + 6 and abs(height - b) < 15
                for a, b, t, _ in names
            ):
                names.append((x, height, text, kind))
                break
    return names


def render(review: Any) -> str:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    values = {"colours": COLOURS, "thumbnail": _thumbnail, "size": (WIDTH, HEIGHT)}
    return templates.get_template("review.html").render(review=review, **values)


def framed(review: Any) -> str:
    """For a notebook, whose own styles must stay apart from the page's."""
    style = "width: 100%; height: 700px; border: 0"
    return f'<iframe sandbox style="{style}" srcdoc="{html.escape(render(review))}"></iframe>'


def _thumbnail(photo: Any) -> str:
    out = io.BytesIO()
    with suppress(InputError):  # it may have gone since it was scored
        image = open_image(photo, side=200)
        image.thumbnail((200, 200))
        image.save(out, "JPEG", quality=80, comment=b"")
    return base64.b64encode(out.getvalue()).decode()
