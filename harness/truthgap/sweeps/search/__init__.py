"""Search recipe settings with Optuna. A batch of trials trains through the same runner as a sweep."""
