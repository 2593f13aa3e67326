"""Source images, the overlay, and the `Task` that methods train on."""
