"""When ops run and fail: contexts, executors, cancellation, and Send and Recv."""
