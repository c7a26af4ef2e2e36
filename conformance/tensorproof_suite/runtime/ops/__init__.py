"""What each op computes, and what it refuses."""
