"""The limit on a model's order for a log of a given length."""

from ..errors import DataError

MAX_COVARIANCE_ENTRIES = 64_000_000  # steps times the order squared, which bounds time and memory


def get_max_order(step_count: int) -> int:
    return int((MAX_COVARIANCE_ENTRIES / step_count) ** 0.5)


def validate_order(order: int, step_count: int) -> None:
    if order > (max_order := get_max_order(step_count)):
        raise DataError(
            f"For {step_count:,} steps the limit is order {max_order}, not {order}. Use a lower "
            "order or fewer rows."
        )
