"""The link to the command, the ranks, the deadlines and the loop. It knows no framework."""
