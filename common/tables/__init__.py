"""Reading a table, whatever it was saved as. `readers` is the way in."""
