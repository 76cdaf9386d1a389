"""Restore a saved `Controller`.

The fields are declared in `schema`, so that `Controller.save` does not import this module.
"""

from .controller import Controller
from .schema import ControllerSchema
from .validation import as_covariance, as_shape


class ControllerDocument(ControllerSchema):
    """A saved `Controller`."""

    def restore(self) -> Controller:
        """Return the controller, or raise `ModelError` if the arrays are inconsistent."""
        model = self.model.restore()
        return Controller(
            model=model,
            K=as_shape("K", self.K, model.n_inputs, model.order),
            L=as_shape("L", self.L, model.order, model.n_outputs),
            x_rest=as_shape("x_rest", self.x_rest, model.order),
            u_rest=as_shape("u_rest", self.u_rest, model.n_inputs),
            S=as_covariance("S", self.S, model.n_outputs),
        )
