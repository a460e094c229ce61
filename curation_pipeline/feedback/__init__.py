"""Human feedback: its kinds, the files it comes in, and the splits."""
