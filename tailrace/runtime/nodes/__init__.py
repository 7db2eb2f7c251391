"""What tasks read and fill: streams, active tables, and the channels to readers. Nothing here knows of tasks."""
