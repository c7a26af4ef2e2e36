"""The coroutines of an asynchronous filesystem."""
