"""The theorems and slips, one module for each topic."""
