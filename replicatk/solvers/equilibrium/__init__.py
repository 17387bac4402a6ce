"""`rk.solve` goes one way: it poses the `problem`, finds its `phases`, makes a `choice` among them, and reports."""
