"""The types that every other part uses: errors, dtypes, names, nodes, tensors and `Device`."""
