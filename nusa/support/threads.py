"""Find the thread pools of the loaded BLAS and OpenMP libraries, in order to limit them."""

import sys
from functools import lru_cache

from threadpoolctl import ThreadpoolController


def thread_pools() -> ThreadpoolController:
    """Return the thread pools. Finding them is slow, so it is done again only after an import."""
    return _find_thread_pools(len(sys.modules))


@lru_cache(1)
def _find_thread_pools(n_modules: int) -> ThreadpoolController:
    return ThreadpoolController()
