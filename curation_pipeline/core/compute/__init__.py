"""Where work runs.

accelerator    the device of this process, its lock, and the models that are loaded on it
bulk_results   jobs in worker processes whose results hold much data, which returns through shared memory
blas_threads   keeping NumPy and SciPy to one thread, where more would only wait for each other
dispatch       spreading jobs over local processes; `ray_workers` and `ray_connection` do the same on Ray
worker         what runs in each such process; `pickling` sends it its work and the user's plug-ins
heap, memory   keeping a CPU model's memory for reuse; recognising that a device is full
"""
