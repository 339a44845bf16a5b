"""Frozen, typed parameters, and messages for the ways that users get them wrong."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from nusa.errors import InputError, nearest_hint

Seed = Annotated[int, Field(ge=0, lt=2**31)]


class Frozen(BaseModel):
    """A set of parameters that takes no unknown key and cannot change."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def checked(cls, values: Mapping[str, Any], where: str) -> Self:
        """Validate `values`; `where` names their origin in the message of an `InputError`."""
        plain = {k: v.item() if isinstance(v, np.generic) else v for k, v in values.items()}
        try:
            return cls.model_validate(plain)
        except ValidationError as error:
            problem = error.errors()[0]
        key = str(problem["loc"][0])
        if problem["type"] in ("extra_forbidden", "invalid_key"):
            hint = nearest_hint(key, cls.model_fields) if cls.model_fields else "It takes none."
            raise InputError(f"{where}: unknown key '{key}'. {hint}")
        raise InputError(f"{where}: {key} cannot be {problem['input']!r:.60}. {problem['msg']}.")


class MethodParameters(Frozen):
    """The parameters of a method."""

    def settled(self, n_classes: int, embeddings: bool) -> Self:
        """With each `auto` replaced whose value the data set as a whole decides."""
        return self
