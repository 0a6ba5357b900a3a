"""What a party's people can see and do, as plain functions for the commands and the console."""
