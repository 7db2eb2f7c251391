"""Text to Arrow and back. No I/O."""
