"""Immutable, typed settings, with clear messages for the ways that users get them wrong."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from nusa.support.errors import InputError, did_you_mean

Seed = Annotated[int, Field(ge=0, lt=2**31)]


class Config(BaseModel):
    """Settings that take no unknown key and cannot change."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def checked(cls, values: Mapping[str, Any], where: str) -> Self:
        """Return the validated `values`, or raise an `InputError` that begins with `where`."""
        plain = {
            key: value.item() if isinstance(value, np.generic) else value
            for key, value in values.items()
        }
        try:
            return cls.model_validate(plain)
        except ValidationError as error:
            problem = error.errors()[0]
        key = str(problem["loc"][0])
        if problem["type"] in ("extra_forbidden", "invalid_key"):
            hint = did_you_mean(key, cls.model_fields) if cls.model_fields else "It takes none."
            raise InputError(f"{where}: unknown key '{key}'. {hint}")
        raise InputError(f"{where}: {key} cannot be {problem['input']!r:.60}. {problem['msg']}.")


class Hyperparameters(Config):
    """The parameters of a method. A subclass declares each as a typed field with its default."""

    def resolved(self, n_classes: int, embeddings: bool) -> Self:
        """Return a copy in which each "auto" that the data set decides has its value."""
        return self
