"""A race car's log as windows of near-constant speed, and its single-track model."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import scipy.ndimage
from jaxtyping import Float

from .._typing import FloatArray
from ..errors import InputError
from . import datasets
from .vehicle import Car

SAMPLING_INTERVAL = 0.05  # seconds per step, after decimation
MEDIAN_FILTER_WIDTH = 3  # rows; removes one-row spikes from the steering angle
DECIMATION_FACTOR = 5  # rows of the log per step
MIN_WINDOW_COUNT = 8
PUBLISHED_PARAMETERS = {
    "mass": 982.0,
    "a": 1.33,
    "b": 1.07,
    "inertia": 1605.4,
    "front": 7e4,
    "rear": 12e4,
}
STATE_NAMES = ("lateral speed", "yaw rate")


@dataclass(frozen=True)
class Windows:
    """A batch of N windows of T steps.

    :ivar y: The yaw rate and the lateral acceleration.
    :ivar u: The steering angle, averaged around each step, and from that step to the next.
    :ivar lateral_speed: The measured hidden state, for scoring only.
    :ivar speed: The mean forward speed of all windows, in m/s.
    """

    y: Float[np.ndarray, "N T 2"]
    u: Float[np.ndarray, "N T 2"]
    lateral_speed: Float[np.ndarray, "N T"]
    speed: float


def build_single_track_matrices(
    mass: float, a: float, b: float, inertia: float, front: float, rear: float, speed: float
) -> dict[str, FloatArray]:
    """Return the continuous-time lateral dynamics of `Car`, observed by inertial sensors.

    ``front`` and ``rear`` are positive cornering stiffnesses. The accelerometer measures
    ``dv/dt + speed ω``, so the steering angle has a direct feedthrough to it.
    """
    full_A, full_B = Car(mass, inertia, a, b, -front, -rear, speed).continuous()
    A = full_A[2:, 2:]
    B = full_B[2:, 0]
    return {
        "A": A,
        "B": np.outer(B, [0, 1]),
        "C": np.array([[0, 1], A[0] + [0, speed]]),
        "D": np.array([[0, 0], [B[0], 0]]),
    }


def decimate_log(log: Mapping[str, FloatArray]) -> Float[np.ndarray, "T 6"]:
    """Return block means of the speed, the lateral speed, the two outputs and the two inputs."""
    angle = scipy.ndimage.median_filter(log["delta"], MEDIAN_FILTER_WIDTH)
    # Advanced by 2.5 rows, which is half a step.
    advanced_angle = np.convolve(np.pad(angle, (0, 3), "edge"), [0.5, 0.5], "valid")[2:]
    signals = [log[name] for name in ("vx", "vy", "yawRate", "ayCG")]
    rows = np.column_stack([*signals, angle, advanced_angle])
    row_count = len(rows) // DECIMATION_FACTOR * DECIMATION_FACTOR
    return rows[:row_count].reshape(-1, DECIMATION_FACTOR, rows.shape[1]).mean(1)


def _build_windows(samples: Float[np.ndarray, "N T 6"]) -> Windows:
    """Name the columns of `decimate_log`."""
    return Windows(
        y=samples[..., 2:4],
        u=samples[..., 4:],
        lateral_speed=samples[..., 1],
        speed=float(samples[..., 0].mean()),
    )


def split_log(
    log: Mapping[str, FloatArray], min_speed: float, max_speed: float, length: int
) -> tuple[Windows, Windows]:
    """Cut the segments between ``min_speed`` and ``max_speed`` into windows of ``length`` steps.

    :returns: The earlier half of the windows for training, and the later half for testing.
    :raises InputError: If there are fewer than `MIN_WINDOW_COUNT` windows.
    """
    samples = decimate_log(log)
    labels = scipy.ndimage.label((samples[:, 0] >= min_speed) & (samples[:, 0] <= max_speed))[0]
    windows = [
        samples[start : start + length]
        for (segment,) in scipy.ndimage.find_objects(labels)
        for start in range(segment.start, segment.stop - length + 1, length)
    ]
    if len(windows) < MIN_WINDOW_COUNT:
        raise InputError(
            f"Only {len(windows)} window(s) of {length} steps lie between {min_speed:g} and "
            f"{max_speed:g} m/s, but {MIN_WINDOW_COUNT} are required. Widen the speed range, or "
            "reduce the window length."
        )
    train, test = np.split(np.array(windows), [len(windows) // 2])
    return _build_windows(train), _build_windows(test)


def load_log() -> dict[str, FloatArray]:
    """Read the log's signals by name, at 100 Hz and in SI units."""
    return {path.stem: np.loadtxt(path) for path in datasets.get_files("revs")}
