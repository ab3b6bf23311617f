"""An HTTP/1.1 server for ASGI, in which the thread that reads a request also answers it."""
