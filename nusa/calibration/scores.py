"""The raw scores of calibration samples, for each of a pipeline's two calibrations."""

from typing import NamedTuple

from nusa.calibration.calibrator import RawScores
from nusa.support.arrays import Array


class CalibrationScores(NamedTuple):
    """The raw scores of the same samples, with the encoder's layers and without them.

    The second calibrates the pipeline for samples that come without those layers. The two are
    equal if the detector reads none.
    """

    with_layers: RawScores
    without_layers: RawScores

    def take(self, rows: Array) -> "CalibrationScores":
        """Return those of some of the samples."""
        return CalibrationScores(*(RawScores._make(values[rows] for values in raw) for raw in self))

    def replace_in_both(self, **fields: Array) -> "CalibrationScores":
        """Return a copy with other values for these fields of `RawScores`."""
        return CalibrationScores(*(raw._replace(**fields) for raw in self))
