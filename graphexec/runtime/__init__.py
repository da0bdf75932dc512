"""Sessions, steps, the scheduler and the function library at run time."""
