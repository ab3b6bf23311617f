"""Signals and prctl, from the C halves of `signal` and `ctypes`.

The other halves would make `run` a fifth slower, and add only enums and classes.
"""

import _ctypes

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal

__all__ = ["prctl", "signal"]


def prctl(option: int, value: int) -> None:
    address = _ctypes.dlsym(_ctypes.dlopen(None), "prctl")  # type: ignore[arg-type]
    _ctypes.call_function(address, (option, value, 0, 0, 0))
