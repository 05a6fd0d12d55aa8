"""One limit on the threads of torch and of NumPy's linear algebra."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import ThreadpoolController


@contextmanager
def limit_threads(thread_count: int | None, controller: ThreadpoolController) -> Iterator[None]:
    """The caller's own settings return afterwards. None sets no limit."""
    if thread_count is None:
        yield
        return
    previous_count = torch.get_num_threads()
    try:
        with controller.limit(limits=thread_count):
            torch.set_num_threads(thread_count)
            yield
    finally:
        torch.set_num_threads(previous_count)
