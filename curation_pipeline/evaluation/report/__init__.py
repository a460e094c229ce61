"""The conclusions, the galleries and plots, and the HTML page that holds them."""
