"""The stored state of a fitted part: named arrays, which a model file holds without any code."""

from typing import Any, ClassVar

from nusa.support.arrays import State

SEPARATOR = "__"  # between a part's name and its own keys, as in scikit-learn's nested parameters


class StoresArrays:
    """Mixin for a part whose fitted state is the array attributes in `stored_attributes`.

    As in scikit-learn, a fitted attribute ends in an underscore. Its key in the state does not.
    A part also says in `disclosure` what that state shows of the training data, for `inspect`.
    `stored_parts` names the attributes that are such parts themselves, or None, with their classes.
    """

    stored_attributes: ClassVar[tuple[str, ...]] = ()
    stored_parts: ClassVar[tuple[tuple[str, Any], ...]] = ()

    def state(self) -> State:
        """Return the fitted state as named arrays."""
        state = {name.removesuffix("_"): getattr(self, name) for name in self.stored_attributes}
        for name, _ in self.stored_parts:
            if (part := getattr(self, name)) is not None:
                state |= {_prefix(name) + key: array for key, array in part.state().items()}
        return state

    def restore(self, state: State) -> None:
        """Take the arrays that `state()` returned, in place of fitting."""
        for name in self.stored_attributes:
            setattr(self, name, state[name.removesuffix("_")])
        for name, cls in self.stored_parts:
            part = None
            if arrays := arrays_with_prefix(state, _prefix(name)):
                part = cls.__new__(cls)  # a fitted part needs only its arrays, not `__init__`
                part.restore(arrays)
            setattr(self, name, part)


def arrays_with_prefix(state: State, prefix: str) -> State:
    """Return the arrays whose names start with the prefix, named without it."""
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}


def _prefix(attribute: str) -> str:
    return attribute.removesuffix("_") + SEPARATOR
