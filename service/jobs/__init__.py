"""Running jobs: in the server's children, or in the process that asked for one."""
