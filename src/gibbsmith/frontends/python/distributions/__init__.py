"""Distribution constructors of the Python front end, such as `gs.Normal`."""
