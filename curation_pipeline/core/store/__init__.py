"""Everything on disk.

the work folder       workdir (each asset's outputs), values (what assets return), undecodable
checkpoints           checkpoints (finding one), history, pinning (choosing by hand), held_back (telling the user)
the embedding cache   cache (the whole of it), vectors (one space of it), shards (one file of a space)
names                 layout (of files), schemas (of tables and their columns)
reading and writing   atomic, journal (several files as one), records (JSON), tables (Parquet), locks, files (stamps)
"""
