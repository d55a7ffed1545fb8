"""From token ids to text: requests, the scheduler that runs them together, and the paged cache."""
