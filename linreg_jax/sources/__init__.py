"""Arrays, streams and tables as sources of rows, on any devices and hosts."""
