"""Sources that follow a web server: http:// and https:// for server-sent events, ws:// and wss:// for a WebSocket.

client        connecting, and receiving while the last batch is being committed
event_stream  the format of server-sent events
events        their source, which resumes after the last id
websocket     the source that cannot resume
"""
