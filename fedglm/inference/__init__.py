"""What follows from a finished fit alone: intervals, tests, contrasts and predictions."""
