"""What the runtime clauses share: data, comparisons, and the wrapper through which they call the backend."""
