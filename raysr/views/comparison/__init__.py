"""The table and the page of `raysr compare`."""
