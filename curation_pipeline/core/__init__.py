"""What every other package builds on.

compute/     where work runs: the device, worker processes and Ray
config/      the typed settings, and the project file that holds them
hashing/     digests of data, and versions of code, from which cache keys are made
store/       everything on disk: the work folder, the embedding cache and the history of checkpoints
access       who may use the app and the reward server; `network` opens their socket
consent      asking the user before a project's code runs; `user_code` loads that code
downloads    reporting the progress of downloads from the Hugging Face Hub
garbage      how often Python looks for reference cycles
interrupts   stopping in good order on Ctrl+C
registry     the points at which plug-ins are added
text         decoding a user's file
threads      how many threads the libraries start, and how they wait; `cpu_quota` reads a container's limit
environment, markdown, parallel, progress   small helpers, named for their subject
"""
