"""The HTML report: `reading` the folders, `comparing` the runs, their `charts`, and the `page`."""
