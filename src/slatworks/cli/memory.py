"""The most memory that this process has held."""

import sys


def peak_memory() -> int:
    """Peak resident bytes."""
    if sys.platform == "linux":
        # Linux's getrusage would count the peak of the process that started this one.
        with open("/proc/self/status", "rb") as status:
            return next(1024 * int(line.split()[1]) for line in status if line.startswith(b"VmHWM:"))
    elif sys.platform == "win32":
        import ctypes

        class Counters(ctypes.Structure):  # PROCESS_MEMORY_COUNTERS
            _fields_ = (("head", ctypes.c_uint32 * 2), ("peak", ctypes.c_size_t), ("rest", ctypes.c_size_t * 7))

        counters, this_process = Counters(), ctypes.c_void_p(-1)
        ctypes.windll.psapi.GetProcessMemoryInfo(this_process, ctypes.byref(counters), ctypes.sizeof(counters))
        return counters.peak
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
