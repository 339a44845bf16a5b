"""A build hook that gives nusa-ood-skinny the source of nusa-ood, so that git holds no copy."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGES = ("nusa", "experiments/nusa_experiments", "cli/nusa_cli")  # in the repository


class SharedSourceHook(BuildHookInterface):
    """Adds the repository's packages to the wheel or the source distribution."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Add the packages, unless this is an unpacked source distribution, which has them."""
        root = Path(self.root)
        if (root / "nusa").is_dir():
            return
        for package in PACKAGES:
            source = root.parent / package
            build_data["force_include"][str(source)] = source.name
