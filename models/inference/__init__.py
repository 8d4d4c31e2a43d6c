"""From a request's rows to its answer, for the server and for the jobs that score files."""
