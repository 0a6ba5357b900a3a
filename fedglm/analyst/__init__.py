"""An analyst's requests, and the connection that sends them."""
