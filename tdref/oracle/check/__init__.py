"""`tdref.check`: calls a function on cases of its own, and explains what comes back."""
