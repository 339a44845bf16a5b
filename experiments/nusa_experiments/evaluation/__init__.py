"""One job's metrics; and over many jobs, intervals, the ranking and the advice."""
