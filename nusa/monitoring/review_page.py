"""review.html: one page that needs no other file."""

import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from nusa.monitoring.drift import SIGNIFICANCE_LEVEL
from nusa.monitoring.group_files import GroupFile
from nusa.monitoring.groups import spread_evenly
from nusa.monitoring.heat_maps import HeatMap
from nusa.monitoring.plot import HEIGHT, WIDTH
from nusa.monitoring.refitting import NEW_CLASS, PLACEHOLDERS, fit_command
from nusa.monitoring.review_wording import format_share
from nusa.monitoring.thumbnails import image_url
from nusa.pages.rendering import COLOURS, page_environment
from nusa.support.errors import format_names

if TYPE_CHECKING:
    from nusa.monitoring.review import Review

OPENING = "<!doctype html>\n<!-- nusa review -->"
# Many images are stored smaller, so that the page can still be sent by e-mail.
LARGE_SIDE, SMALL_SIDE = 360, 160
MAX_LARGE_IMAGES = 500


class PageDetails(NamedTuple):
    """What a review's page shows besides the findings."""

    batch: str  # the path, or "" for samples in memory
    model: str  # the same
    date: str
    method: str
    classes: list[Any]
    false_alarm_rate: float
    flagged_without_shift: int | None
    group_items: list[list[Any]]  # each group's texts or images, from its centre to its edge
    ungrouped_items: list[Any]  # the most outlying first
    group_files: list[GroupFile]
    fit_options: dict[str, Any]
    heat_maps: Sequence[HeatMap] = ()  # of the flagged photos, from a model of defects


def render(review: "Review") -> str:
    """Return the page of a review."""
    details = review.details
    n_items = len(details.ungrouped_items) + sum(map(len, details.group_items))
    n_items += len(details.heat_maps)
    heat_maps = {id(heat_map.photo): heat_map for heat_map in details.heat_maps}
    side = LARGE_SIDE if n_items <= MAX_LARGE_IMAGES else SMALL_SIDE
    model, batch = details.model or "MODEL", details.batch or "BATCH"
    calibrate = shlex.join(["nusa", "calibrate", model, batch, "--out", "calibrated.safetensors"])
    environment = page_environment(__package__)
    environment.filters["number"] = "{:,.0f}".format
    environment.filters["share"] = format_share
    return environment.get_template("review.html").render(
        review=review,
        details=details,
        about=_about(review),
        fit_command=fit_command(details.fit_options),
        teach_command=fit_command(details.fit_options | {"outliers": PLACEHOLDERS["outliers"]}),
        calibrate_command=calibrate,
        new_class_name=NEW_CLASS,
        significance_level=SIGNIFICANCE_LEVEL,
        spread_evenly=spread_evenly,
        all_but=_all_but,
        image_url=partial(image_url, side=side),
        heat_map_of=lambda photo: heat_maps.get(id(photo)),
        colours=COLOURS,
        width=WIDTH,
        height=HEIGHT,
    )


def _about(review: "Review") -> dict[str, str]:
    details = review.details
    rate = f"false-alarm rate {100 * details.false_alarm_rate:g}%"
    return {
        "Batch": ", ".join(filter(None, [Path(details.batch).name, f"{review.rows:,} samples"])),
        "Model": ", ".join(filter(None, [Path(details.model).name, details.method, rate])),
        "Known classes": format_names(details.classes),
        "Reviewed": details.date,
    }


def _all_but(items: list[Any], shown: list[Any]) -> list[Any]:
    identities = set(map(id, shown))
    return [item for item in items if id(item) not in identities]
