"""One module for each way that audio arrives."""
