"""A web page for the party whose folder it is given. It needs the extra `console`."""
