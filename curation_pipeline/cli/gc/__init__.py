"""`curation gc`: removing what nothing refers to. It deletes only files that it can tell are the pipeline's.

collection      the steps in their order; start here
records         checking the records that say what is in use
absent_images   finding images whose drive may only be unmounted
work_folder     cleaning the project's earlier outputs
cache           cleaning the cache of vectors, which projects may share
sweep           deleting files, or in a dry run only counting them
"""
