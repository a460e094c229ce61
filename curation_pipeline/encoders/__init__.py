"""Encoders: their back ends, their preprocessing, and the batched engine that fills the cache."""
