"""`PromptCache` keeps a KV cache between calls, of a live model or of a file."""

import warnings

from keras_samplers.arguments.checks import complaint


class PromptCache:
    """Keeps the keys and values of the last call, so that the next need not read them.

    Pass it as `cache` to `generate`, `decode` or `stream`. The next call skips the
    longest prefix that its prompts share with the last call's first sequence. So the
    next turn of a conversation reads only what is new. A live model also reads a prefix
    only once that all the prompts of a batch share. The results are the same as without
    a cache.

    What it holds is dropped if it comes from another model or file, or if the model's
    layers or weights have changed. A model that cannot use it ignores it, with a
    warning. So does a file that was exported without `prompt_cache=True`.

    Attributes:
        reused: How many tokens of a prompt the last call did not read again.

    Example:

    >>> cache = ks.PromptCache()
    >>> cache.reused
    0
    """

    def __init__(self) -> None:
        self.reused = 0
        self._entry: object = None  # A live model and a file each have their own kind.

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return PromptCache, ()  # What it holds is of no use in another process.


def checked(cache: object) -> PromptCache | None:
    """Returns the argument `cache`, or raises `TypeError`."""
    if not isinstance(cache, PromptCache | None):
        raise TypeError(complaint("cache", "a `PromptCache` or None", cache))
    return cache


def warn_that_it_is_ignored(cause: str, stacklevel: int) -> None:
    """`stacklevel` counts from the caller, as if that called `warnings.warn`."""
    message = f"The `PromptCache` is ignored, since {cause}."
    warnings.warn(message, stacklevel=stacklevel + 1)
