"""Restore a `Density` from a saved file. `Density.save` writes the same `DensitySchema`."""

import numpy as np

from ..verdict import CodedWarning, WarningCode
from .frame import Frame
from .mixture import Mixture
from .result import Density
from .schema import DensitySchema


class DensityDocument(DensitySchema):
    """A validated file, as `lgpomdp.load` reads it."""

    def restore(self) -> Density:
        """The saved density. Its warnings have the code ``UNKNOWN``."""
        frame = Frame(self.bounds, self.window)
        mixtures = tuple(
            Mixture(
                np.array([[atom.gate, atom.mean, atom.log_std] for atom in action.atoms]),
                frame.standard_bounds,
                self.min_std,
                self.background,
            )
            for action in self.actions
        )
        visit_counts = [action.visit_counts for action in self.actions]
        return Density(
            method=self.method,
            converged=self.converged,
            warnings=[CodedWarning(text, WarningCode.UNKNOWN) for text in self.warnings],
            obs_std=self.obs_std,
            obs_std_error=self.obs_std_error,
            frame=frame,
            mixtures=mixtures,
            initial=self.initial,
            cells=self.cells,
            visit_counts=None if None in visit_counts else np.array(visit_counts),
        )
