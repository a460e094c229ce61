"""The released home of `run_stages`. `moved` says where the other names of this package went."""
