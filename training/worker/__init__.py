"""The worker: the job queue, and the processes in which fits run."""
