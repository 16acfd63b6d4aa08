"""The running process: HTTP, gRPC, metrics and the web page."""
