"""`tdref.audit`: tests the advantages and returns that a real run saved."""
