"""Who measures for a job, and the built-in worker. `fleet` has those on other machines."""
