"""Readers that turn a feedback file into a `Table` of records, whatever its type.

tables         chooses the reader for a file, and reads Parquet
base           `Table` and `TableRow`, which every reader returns
delimited      CSV and its relatives
json_records   JSON and JSON Lines
workbook       xlsx
header         finds the header among a file's first rows
encoding       turns a file's bytes into text
column_rows    holds a large table as Arrow columns
"""
