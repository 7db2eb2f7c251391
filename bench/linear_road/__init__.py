"""Linear Road: our own traffic, the application in examples/, and a validator that shares no code with it."""
