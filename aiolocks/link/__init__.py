"""One pipelined command connection and one subscriber to one server."""
