"""`curation serve`: a checkpoint behind the HTTP protocols that trainers speak.

- `server` starts it, and `served` holds the checkpoint and follows a project's promotions.
- `routes` answers requests. `requests` parses their bodies, with `plain_pickle` for the pickled ones.
- `batching` lets the requests that are waiting share a pass of the model.
- `access` says who is let in, and `limits` how much a request may hold.
"""
