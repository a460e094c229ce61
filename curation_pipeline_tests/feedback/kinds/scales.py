"""Simulated rating scales: each maps what a rater sees, a standard normal value, to their rating."""

SCALES = {
    "likes": lambda seen: (seen > 1.6) * 1.0,
    "stars": lambda seen: (seen + 3).round().clip(1, 5),
    "continuous": lambda seen: 50 + 10 * seen,
}
