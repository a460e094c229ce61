"""Label Studio's tasks and annotations."""
