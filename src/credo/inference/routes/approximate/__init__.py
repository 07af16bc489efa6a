"""What the routes "vi" and "laplace" are made of."""
