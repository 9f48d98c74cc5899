"""The database. `database` opens transactions; the other modules are functions of a connection that is inside one."""
