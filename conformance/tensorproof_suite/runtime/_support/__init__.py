"""What the runtime clauses share: data, comparisons, and the one road to the backend."""
