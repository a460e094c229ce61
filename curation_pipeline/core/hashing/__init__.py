"""Hashes, from which ids and cache keys are made. A *version* is a short hash that changes when its subject does.

digests      SHA-256 of JSON values, bytes and files
code         versions of source files, with the files that they import
objects      versions of Python objects: functions, with all the data that they can reach
file_reads   which files a user's code reads as it runs; `code_inspection` tells which code is theirs
remembered   keeps slow hashes between processes
"""
