"""What every other package builds on: settings, storage, hashing, devices and errors."""
