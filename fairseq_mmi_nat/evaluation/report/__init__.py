"""One self-contained HTML page: the table, the plot, the replies and the per-token view."""
