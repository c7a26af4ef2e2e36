"""What every layer uses: errors, options, deadlines, threads and the event loop."""
