"""Many runs at once: grids, the papers' analyses, and the search for settings."""
