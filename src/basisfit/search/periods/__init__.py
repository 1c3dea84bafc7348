"""Finding unknown periods."""
