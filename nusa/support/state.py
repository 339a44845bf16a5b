"""The stored state of a fitted part: named arrays, which a model file holds without any code."""

from typing import ClassVar

from nusa.support.arrays import State


class StoresArrays:
    """Mixin for a part whose fitted state is the array attributes in `stored_attributes`.

    As in scikit-learn, a fitted attribute ends in an underscore. Its key in the state does not.
    A part also says in `disclosure` what that state shows of the training data, for `inspect`.
    """

    stored_attributes: ClassVar[tuple[str, ...]] = ()

    def state(self) -> State:
        """Return the fitted state as named arrays."""
        return {name.removesuffix("_"): getattr(self, name) for name in self.stored_attributes}

    def restore(self, state: State) -> None:
        """Take the arrays that `state()` returned, in place of fitting."""
        for name in self.stored_attributes:
            setattr(self, name, state[name.removesuffix("_")])
