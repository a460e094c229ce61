"""The name and format of records of the files that the user's code has read."""

OPENED_FILE, OPENED_FORMAT = "opened.json", 1
