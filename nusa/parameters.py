"""Frozen, typed parameters, and messages for the ways that users get them wrong."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from nusa.errors import InputError, nearest_hint


class Frozen(BaseModel):
    """A set of parameters that takes no unknown key and cannot change."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def checked(cls, values: Mapping[str, Any], where: str) -> Self:
        """Validate `values`; `where` names their origin in the message of an `InputError`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
        key = str(problem["loc"][0])
        if problem["type"] in ("extra_forbidden", "invalid_key"):
            hint = nearest_hint(key, cls.model_fields) if cls.model_fields else "It takes none."
            raise InputError(f"{where}: unknown key '{key}'. {hint}")
        raise InputError(f"{where}: {key} cannot be {problem['input']!r:.60}. {problem['msg']}.")
